#!/usr/bin/env bash
#SBATCH --job-name=rolloutbench
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=24:00:00
#SBATCH --signal=TERM@600
#SBATCH --requeue
#SBATCH --open-mode=append

# Submit it from an environment in which rolloutbench is installed. It has not run under Slurm.
# --signal reaches job steps and not this script, so the study runs under srun.
srun rolloutbench run protocol-3 --method tailsieve --workload math-longcot --out runs/longcot
status=$?

# 143 says that the study stopped at a checkpoint, and the same command goes on from there.
if ((status == 143)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
