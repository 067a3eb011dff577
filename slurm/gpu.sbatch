#!/bin/bash
# Usage: sbatch [--nodes N ...] slurm/gpu.sbatch INPUT... -o CATALOG.h5 [other options of qsoscan run]
# Each task keeps one core busy outside the networks, so many share each GPU.
#SBATCH --job-name=qsoscan
#SBATCH --nodes=1
#SBATCH --gres=gpu:4
#SBATCH --ntasks-per-node=32
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=2G
#SBATCH --time=01:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Killed MPICH ranks leave shared memory named after their step, so each restart moves on to a new step number.
for _ in $(seq "${SLURM_RESTART_COUNT:-0}"); do srun --mpi=none --nodes=1 --ntasks=1 true; done

# pmi2 suits MPICH; set SLURM_MPI_TYPE=pmix for Open MPI. Some Slurm releases do not pass --cpus-per-task on to srun.
srun --mpi="${SLURM_MPI_TYPE:-pmi2}" --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit \
    qsoscan run --device gpu "$@"
status=$?

# 75 is a stop on a signal. A job that was cancelled is no longer running, and stays cancelled.
if [ "$status" = 75 ] && [ "$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%T)" = RUNNING ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
