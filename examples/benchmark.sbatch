#!/bin/bash
# A benchmark as a Slurm array on a folder that all nodes see. Activate fnrl's environment, and:
#   sbatch examples/benchmark.sbatch mujoco-100k runs/mujoco
# Add your site's --partition and --account. The array has to start at 0.
#SBATCH --job-name=fnrl-benchmark
#SBATCH --array=0-8
#SBATCH --cpus-per-task=2
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Five minutes before the time is up, this script gets the signal.
#SBATCH --signal=B:USR1@300

# A job that was preempted is requeued by Slurm. One that runs out of time has to ask.
fnrl benchmark "$1" --out "$2" --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" &
training=$!
trap 'kill -TERM "$training"; wait "$training"; scontrol requeue "$SLURM_JOB_ID"; exit' USR1
trap 'kill -TERM "$training"; wait "$training"; exit' TERM
wait "$training"
