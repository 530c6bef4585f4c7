#!/usr/bin/env bash
#SBATCH --job-name=rolloutbench
#SBATCH --nodes=3
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=24:00:00
#SBATCH --signal=B:TERM@600
#SBATCH --requeue
#SBATCH --open-mode=append

# Submit it from an environment in which rolloutbench[ray] is installed, on a file system that all
# nodes see. Ray listens on the cluster's network, so set up its authentication token first.
# Each run takes eight GPUs, so three seeds run side by side. It has not run under Slurm.
head="$(hostname --ip-address):6379" # this script runs on the first node

srun --overlap --nodes=1 --ntasks=1 --nodelist="$SLURMD_NODENAME" \
  ray start --head --port=6379 --include-dashboard=false --disable-usage-stats --block &
until ray status --address="$head" >/dev/null 2>&1; do sleep 5; done
others=$((SLURM_JOB_NUM_NODES - 1))
srun --overlap --nodes="$others" --ntasks="$others" --exclude="$SLURMD_NODENAME" \
  ray start --address="$head" --block &
until ray status --address="$head" | grep -q "/$((8 * SLURM_JOB_NUM_NODES)).0 GPU"; do sleep 5; done

# B: sends the signal to this script alone. Ray must live until the checkpoints are written.
rolloutbench run protocol-3 --method tailsieve --workload math-longcot --out runs/longcot \
  --cluster ray --ray-address "$head" --devices 8 &
study=$!
trap 'kill -TERM "$study"' TERM
wait "$study"
status=$?
if ((status == 143)); then # the signal ended the wait, and the study is still stopping
  wait "$study"
  status=$?
fi

if ((status == 143)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
