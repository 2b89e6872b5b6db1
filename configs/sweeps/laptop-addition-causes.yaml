# What makes κ rise in 9-digit addition: the many tokens, the carries between them, or groups that do not line up?
# The first five cross alignment with carries. Each of the others changes one thing in the first.
base: laptop/addition-9digit
axes:
  problems:
    left: {}
    right: {data.addition.grouping: right}
    left-no-carries: {data.addition.carries: false}
    right-no-carries: {data.addition.grouping: right, data.addition.carries: false}
    left-no-digit-carries: {data.addition.carries: false, data.addition.carry_group: 1}
    base12: {data.addition.base: 12}
    one-token: {data.addition.digits: 3}
    two-tokens: {data.addition.digits: 4}
    padded: {data.addition.padded: true}
seeds: 3
