#!/bin/bash
# Usage: sbatch [--nodes N ...] slurm/cpu.sbatch INPUT... -o CATALOG.h5 [other options of qsoscan run]
#SBATCH --job-name=qsoscan
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=32
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=2G
#SBATCH --time=01:00:00
set -euo pipefail

# pmi2 suits MPICH; set SLURM_MPI_TYPE=pmix for Open MPI. Some Slurm releases do not pass --cpus-per-task on to srun.
srun --mpi="${SLURM_MPI_TYPE:-pmi2}" --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit \
    qsoscan run --device cpu "$@"
