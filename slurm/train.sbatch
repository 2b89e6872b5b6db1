#!/bin/bash
# One run, without a sweep. Copy this, edit the lines below, and submit it where numscope is installed:
#
#   sbatch train.sbatch runs/first paper/text --data.store stores/fineweb-edu
#
# The first argument is the run's folder, and the others are those of `numscope train`.
# Give each GPU one task. Avoid --gpus-per-task: it hides the other tasks' GPUs, and NCCL may fail to reach them.
#SBATCH --job-name=numscope
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

run=${1:?usage: sbatch train.sbatch RUN CONFIG... [--key.sub VALUE]...}
shift

gpus=${SLURM_GPUS_ON_NODE:-0}
if ((gpus && gpus != SLURM_NTASKS_PER_NODE)); then
  echo "numscope: This job holds $gpus GPU(s) on a node, for $SLURM_NTASKS_PER_NODE task(s). Set --ntasks-per-node=$gpus."
  exit 2
fi
((gpus)) && set -- "$@" --train.accelerator cuda

# This shell must outlive a signal: the tasks end with it, and they need time to save.
trap : USR1 TERM

# In a job that holds GPUs, the trainer stops at once, and says why, if it cannot use them or its fused kernels.
srun --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  python -P -m numscope train "$@" --out "$run" \
  --train.devices "$SLURM_NTASKS_PER_NODE" --train.nodes "$SLURM_JOB_NUM_NODES"
status=$?

# The trainer requeues the job by itself, unless the signal came before Python could catch it.
case $status in 138|143) python -P -m numscope.slurm.requeue "$run" ;; esac
exit $status
