#!/bin/bash
# One run, without a sweep. Copy this, edit the lines below, and submit it where numscope is installed:
#
#   sbatch train.sbatch runs/first paper/text --data.store stores/fineweb-edu
#
# The first argument is the run's folder, and the others are those of `numscope train`.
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

# This shell must outlive a signal: the tasks end with it, and they need time to save.
trap : USR1 TERM

# One task for each GPU. In a job that holds GPUs, the trainer insists on them and on its fused kernels: on a node
# that cannot use them it stops at once and says why.
srun --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  python -P -m numscope train "$@" --out "$run" \
  --train.devices "$SLURM_NTASKS_PER_NODE" --train.nodes "$SLURM_JOB_NUM_NODES"
status=$?

# The trainer requeues the job by itself, unless the signal came before Python could catch it.
case $status in 138|143) python -P -m numscope.slurm.requeue "$run" ;; esac
exit $status
