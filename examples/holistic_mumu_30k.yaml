# The μμ run of docs/holistic.md: ParticleNet-Lite on 30,000 events of each class.
study: holistic
channels:
  mumu: {events_per_class: 30_000}
  nunu: null
simulation: {scale: 5}
training: {test_fraction: 0.3, validation_events_per_class: 3000}
scaling: {sizes: [100, 300, 1000, 3000, 10_000], seeds: [3, 3, 3, 2, 1], fit_from: 1000}
inputs_comparison: {sizes: [1000], seeds: [1]}
