#!/bin/bash
# One run over eight GPUs on two nodes. Activate fnrl's environment, go to a folder that all nodes see, and:
#   sbatch examples/slurm.sbatch
# Submitting it again resumes. Add your site's --partition and --account.
#SBATCH --job-name=fnrl
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --time=04:00:00
# fnrl saves and stops on SIGTERM, which Slurm then sends five minutes before the time is up.
#SBATCH --signal=TERM@300

set -euo pipefail

# Each task uses all the GPUs of its node. Some versions of srun do not inherit --cpus-per-task.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=1 \
  fnrl train sac-large-batch train.data_parallel=8 --cluster --out runs/large
