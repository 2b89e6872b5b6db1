# Once κ has emerged in addition, does it survive operands whose tokens line up, and for how long?
# A branch goes back to the full rate and keeps it, since a low one would slow any loss of κ. `left` is the control.
base: laptop/addition-4digit
set: {init.step: 2400}
branches:
  grouping:
    left: {train.steps: 3600, optim.decay: 0}
    right: {train.steps: 3600, optim.decay: 0, data.addition.grouping: right}
seeds: 3
