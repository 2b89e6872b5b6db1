# 9-digit addition gives κ near 100 mod 10 and near 0 mod 2 and 5. Does width, or longer training, close that gap?
base: laptop/addition-9digit
axes:
  scale:
    usual: {}
    wide: {model.width: 128}
    long: {train.steps: 14400}
seeds: 3
