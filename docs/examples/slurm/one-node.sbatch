#!/usr/bin/env bash
#SBATCH --job-name=rolloutbench
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=24:00:00
#SBATCH --signal=B:TERM@600
#SBATCH --requeue
#SBATCH --open-mode=append

# Submit it from an environment in which rolloutbench is installed. It has not run under Slurm.
# B: sends the signal to this script alone. vLLM's own processes would end on it at once.
rolloutbench run protocol-3 --method tailsieve --workload math-longcot --out runs/longcot &
study=$!
trap 'kill -TERM "$study"' TERM
wait "$study"
status=$?
if ((status == 143)); then # the signal ended the wait, and the study is still stopping
  wait "$study"
  status=$?
fi

# 143 says that the study stopped at a checkpoint, and the same command goes on from there.
if ((status == 143)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
