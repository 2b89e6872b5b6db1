# Fu, Zhou, Belkin, Sharan, Jia, "Convergent Evolution", arXiv 2604.20817, from the authors' project page.
#
# when:    the traits of the runs that an entry stands beside, unless published.py finds them to be a variant
# kappa:   mod 2, mod 5 and mod 10, in percent; `range` where only the range over all of them is given
# scatter: at T = 10, the Fisher ratio, Φ and cond(S_W), given for an architecture and not for an optimizer
- {when: [text, Transformer, Muon, original], kappa: [96.1, 63.5, 85.4], scatter: [23.3, 33.8, 122]}
- {when: [text, Transformer, Muon, context-64], kappa: [93.5, 46.6, 72.0]}
- {when: [text, Transformer, Muon, context-8], kappa: [88.7, 34.9, 51.7]}
- {when: [text, Transformer, Muon, context-4], kappa: [87.3, 34.7, 47.4]}
- {when: [text, Transformer, Muon, context-2], kappa: [71.7, 29.7, 40.6]} # another of their figures has 40.3
- {when: [text, Transformer, Muon, isolate-8], kappa: [94.1, 57.2, 77.2]}
- {when: [text, Transformer, Muon, isolate-2], kappa: [89.6, 36.1, 53.0]}
- {when: [text, Transformer, Muon, isolate-1], kappa: [85.9, 34.3, 45.0]}
- {when: [text, Transformer, Muon, swap-numbers], kappa: [70.7, 22.8, 28.8]}
- {when: [text, Transformer, Muon, unigram], kappa: [-5.9, 1.2, 1.2]}

- {when: [text, Transformer, AdamW, original], kappa: [89.1, 47.7, 72.1], scatter: [23.3, 33.8, 122]}
- {when: [text, Gated DeltaNet, Muon, original], kappa: [95.1, 55.2, 77.8], scatter: [20.0, 24.6, 126]}
- {when: [text, Gated DeltaNet, AdamW, original], kappa: [91.1, 46.4, 69.7], scatter: [20.0, 24.6, 126]}
- {when: [text, Mamba-2, Muon, original], kappa: [93.8, 50.7, 76.7]}
- {when: [text, Mamba-2, AdamW, original], kappa: [95.0, 55.3, 80.1]}
- {when: [text, LSTM, AdamW, original], kappa: [9.0, 2.7, 2.0], scatter: [0.29, 337, 8569]}

- {when: [text, PPMI, original], kappa: [54.4, 20.8, 27.1]}
- {when: [text, word2vec, original], kappa: [40.7, 25.0, 29.3]}
- {when: [text, token frequency, original], kappa: [4, 4, 3]}

# The budget of 3B tokens is stated for 3-digit addition. We take 9-digit addition to have the same.
- {when: [9-digit addition, Transformer, Muon], kappa: [99.7, 100, 100], tokens: 3_000_000_000}
- {when: [9-digit addition, Transformer, AdamW], kappa: [100, 100, 100], tokens: 3_000_000_000}
- {when: [3-digit addition, Transformer, Muon], range: [-14, 6], tokens: 3_000_000_000}
- {when: [3-digit addition, Transformer, AdamW], range: [-14, 6], tokens: 3_000_000_000}
