# H → μμ from gluon fusion at 13 TeV. Run it with `hcol run THIS_FILE`.
# Momenta and masses are in GeV. A key that you leave out keeps the value shown here, and paths
# are relative to this file. `hcol settings hmumu` lists every setting.
study: hmumu

luminosity_fb: 137
luminosity_uncertainty: 0.016

# Your `samples` take the place of all of these. To use your own NanoAOD, PFNano or Delphes files:
#   DY: {role: background, files: [dy/*.root], cross_section_pb: 6077}
#   Run2018: {role: data, files: [data.json]}
samples:
  ggH:
    role: signal
    cross_section_pb: 1.05710e-2  # 48.58 pb × 2.176e-4
    rate_uncertainty: 0.05
    events: 90_000
    generator:
      pythia: ["HiggsSM:gg2H = on", "25:onMode = off", "25:onIfMatch = 13 -13"]
  VBF:
    role: signal
    cross_section_pb: 8.2296e-4  # 3.782 pb × 2.176e-4
    rate_uncertainty: 0.02
    events: 10_000
    generator:
      pythia:
        - "HiggsSM:ff2Hff(t:ZZ) = on"
        - "HiggsSM:ff2Hff(t:WW) = on"
        - "25:onMode = off"
        - "25:onIfMatch = 13 -13"
  DY:
    role: background
    # With no cross_section_pb, the generator's is used, times this.
    k_factor: 1.33  # 2,026 pb at NNLO over Pythia's 1,526, for masses above 50 GeV
    rate_uncertainty: 0.05
    events: 90_000
    generator:
      pythia:
        - "WeakSingleBoson:ffbar2gmZ = on"
        - "23:onMode = off"
        - "23:onIfAny = 13"
        - "PhaseSpace:mHatMin = 104"
        - "PhaseSpace:mHatMax = 300"
      # These, and the mass range above, stay wider than the selection, or its edges are depleted.
      lepton_filter: {pdg: 13, min_pt: 18, max_eta: 2.41, pair_mass: [105, 158]}
  tt:
    role: background
    cross_section_pb: 9.722  # 832 pb × 0.1081²
    rate_uncertainty: 0.06
    events: 10_000
    generator:
      pythia: ["Top:gg2ttbar = on", "Top:qqbar2ttbar = on", "24:onMode = off", "24:onIfAny = 13"]

simulation:
  seed: 1
  scale: 1.5  # multiplies every sample's `events`
  shard_events: 10_000
  pythia:  # these follow every sample's own commands
    - "Beams:eCM = 13000"
    - "25:m0 = 125"
    - "ParticleDecays:limitTau0 = on"
    - "Check:event = off"
  multiparton_interactions: false  # eight times slower when on

selection:
  muon_pt: 20
  muon_eta: 2.4
  jet_pt: 25
  jet_eta: 4.7
  b_tag: 0.2783  # DeepJet's medium working point in 2018
  mass_window: [110, 150]
  mass_bin_width: 0.05

# NanoAOD's branch names vary with the era.
branches:
  b_tag: Jet_btagDeepFlavB
  jet_id: Jet_jetId  # applied where the files have it; null turns it off
  candidate_weight: null  # PFCands_puppiWeight for the substructure of Run 3's jets

corrections:
  lumi_mask: null  # certified luminosity sections, as JSON
  event_filters: []  # such as [Flag_goodVertices]
  triggers: []  # such as [HLT_IsoMu24]
  momenta: {}  # nominal corrections, such as the jet energy scale
  scale_factors: {}  # from correctionlib files; see docs/corrections.md
  weight_variations: {}  # such as {isr: {up: "PSWeight[ISR=2]", down: "PSWeight[ISR=0.5]"}}
  weight_vectors: {}  # such as {scale: {branch: LHEScaleWeight, kind: scale}}
  shifts: {}  # such as {jet_scale: {objects: jet, size: 0.03}}

# S: kinematics. J: jet substructure as well. Empty: S, and J too if every sample has constituents.
features: []

training:
  discriminators: [bdt, dnn, disco_dnn, disco_bdt]
  folds: 3  # every event is scored by a model that was trained on the other folds
  seed: 0
  bdt: &trees {trees: 150, leaves: 16, learning_rate: 0.1}
  dnn: &network {hidden: [64, 64], epochs: 20, batch_size: 4096, learning_rate: 0.01}
  disco_dnn: {<<: *network, strength: 0.8}  # λ, on R
  # λ is on R² here. Small leaves would hide the dependence of the training events, not remove it.
  disco_bdt: {<<: *trees, strength: 120, min_leaf_fraction: 0.03, subsample: 1}
  max_dcor: null  # such as 0.01: take the least λ that gives this R on validation events
  strength_scan: [0, 0.25, 1, 4]  # multiples of λ, for the plot of AUC against R

categories:
  min_gain: 0.01  # a boundary must raise S/√B by this fraction
  min_effective_events: 100  # of simulated background in each category

fit:
  blinded: true  # real data near the peak stay out of every result

# --preset lays one of these over the rest of this file, and --set goes over both.
presets:
  smoke:
    simulation: {scale: 0.01}
    training:
      folds: 2
      bdt: {trees: 10, leaves: 4}
      dnn: {hidden: [16], epochs: 10}
      disco_dnn: {hidden: [16], epochs: 10}
      disco_bdt: {trees: 20, leaves: 4, strength: 2}
      strength_scan: [1]
    categories: {min_effective_events: 30}
    independence: {permutations: 9, samples: 3}
    jackknife_blocks: 2
    inference: {toys: 5}
  quick: {}
  large:  # half a million selected events of each class; 50 CPU-minutes
    simulation: {scale: 10}
    training:
      dnn: {hidden: [64, 64, 64], epochs: 30, batch_size: 1024, learning_rate: 0.004, weight_decay: 0}
      disco_dnn: {epochs: 25, batch_size: 16_384, strength: 1}
      strength_scan: [0, 0.1, 0.3, 1, 3]
    independence: {samples: 1000}
    inference: {toys: 1000}
  full:  # the paper's sizes, for a cluster
    simulation: {scale: 20, multiparton_interactions: true}
    training:
      bdt: {trees: 1000, leaves: 64, min_leaf_fraction: 0.001}
      dnn: {hidden: [256, 256, 256], epochs: 300, batch_size: 14_000, learning_rate: 0.005}
      disco_dnn:
        {hidden: [128, 128, 128], epochs: 60, batch_size: 14_000, learning_rate: 0.001, relax_below: 1e-3}
      disco_bdt: {trees: 300}
    independence: {permutations: 999, samples: 1000}
    inference: {toys: 1000}
