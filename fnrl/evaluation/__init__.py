"""Playing a policy: for its score, for a video, or for a dataset."""
