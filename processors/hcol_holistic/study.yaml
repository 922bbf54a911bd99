# Hadronic Higgs decays in e⁺e⁻ collisions at 240 GeV. Run it with `hcol run THIS_FILE`.
# Momenta and masses are in GeV. A key that you leave out keeps the value shown here, and paths
# are relative to this file. docs/holistic.md explains the study.
study: holistic

luminosity_fb: 21_600

# One network is trained in each. Set a channel to null to leave it out, with its samples.
channels:
  mumu: {events_per_class: null}  # the most training events of one class; null for all
  nunu: {events_per_class: null}

# A `process` of bb, cc, gg, WW or ZZ is that decay of the Higgs; any other name is a background.
# Your `samples` take the place of all of these. To use Delphes, EDM4hep, LHE or HepMC files:
#   mumuH_bb: {channel: mumu, process: bb, cross_section_pb: 3.8e-3, files: [bb/*.root]}
#   mumuH_cc: {channel: mumu, process: cc, events: 100_000, generator: {lhe: cc.lhe.gz}}
# The cross sections are those of the paper's Table 1. With none, the generator's is used.
samples:
  mumuH_bb:
    channel: mumu
    process: bb
    cross_section_pb: 3.8e-3
    events: 12_000
    generator:
      pythia:
        - "HiggsSM:ffbar2HZ = on"
        - "25:onMode = off"
        - "25:onIfMatch = 5 -5"
        - "23:onMode = off"
        - "23:onIfAny = 13"
  mumuH_cc:
    channel: mumu
    process: cc
    cross_section_pb: 0.19e-3
    events: 12_000
    generator:
      pythia:
        - "HiggsSM:ffbar2HZ = on"
        - "25:onMode = off"
        - "25:onIfMatch = 4 -4"
        - "23:onMode = off"
        - "23:onIfAny = 13"
  mumuH_gg:
    channel: mumu
    process: gg
    cross_section_pb: 0.57e-3
    events: 12_000
    generator:
      pythia:
        - "HiggsSM:ffbar2HZ = on"
        - "25:onMode = off"
        - "25:onIfMatch = 21 21"
        - "23:onMode = off"
        - "23:onIfAny = 13"
  mumuH_WW:
    channel: mumu
    process: WW
    cross_section_pb: 0.65e-3
    events: 12_000
    generator:
      pythia:
        - "HiggsSM:ffbar2HZ = on"
        - "25:onMode = off"
        - "25:onIfMatch = 24 -24"
        - "24:onMode = off"
        - "24:onIfAny = 1 2 3 4 5"
        - "23:onMode = off"
        - "23:onIfAny = 13"
  mumuH_ZZ:
    channel: mumu
    process: ZZ
    cross_section_pb: 0.086e-3
    events: 12_000
    generator:
      pythia:
        - "HiggsSM:ffbar2HZ = on"
        - "25:onMode = off"
        - "25:onIfMatch = 23 23"
        - "23:onMode = off"
        - "23:onIfAny = 1 2 3 4 5 13"
      require: [{of: 23, to: [13], parent: 0}, {of: 23, to: [1, 2, 3, 4, 5], parent: 25, count: 2}]
  ZZ_mumuqq:
    channel: mumu
    process: ZZ_mumuqq
    cross_section_pb: 51e-3
    events: 14_000
    generator:
      pythia:
        - "WeakDoubleBoson:ffbar2gmZgmZ = on"
        - "WeakZ0:gmZmode = 2"
        - "23:onMode = off"
        - "23:onIfAny = 1 2 3 4 5 13"
      require: [{of: 23, to: [13]}, {of: 23, to: [1, 2, 3, 4, 5]}]
  nunuH_bb:
    channel: nunu
    process: bb
    cross_section_pb: 23e-3
    events: 6_000
    generator:
      pythia:
        - "HiggsSM:ffbar2HZ = on"
        - "25:onMode = off"
        - "25:onIfMatch = 5 -5"
        - "23:onMode = off"
        - "23:onIfAny = 12 14 16"
  nunuH_cc:
    channel: nunu
    process: cc
    cross_section_pb: 1.2e-3
    events: 6_000
    generator:
      pythia:
        - "HiggsSM:ffbar2HZ = on"
        - "25:onMode = off"
        - "25:onIfMatch = 4 -4"
        - "23:onMode = off"
        - "23:onIfAny = 12 14 16"
  nunuH_gg:
    channel: nunu
    process: gg
    cross_section_pb: 3.4e-3
    events: 6_000
    generator:
      pythia:
        - "HiggsSM:ffbar2HZ = on"
        - "25:onMode = off"
        - "25:onIfMatch = 21 21"
        - "23:onMode = off"
        - "23:onIfAny = 12 14 16"
  nunuH_WW:
    channel: nunu
    process: WW
    cross_section_pb: 3.8e-3
    events: 6_000
    generator:
      pythia:
        - "HiggsSM:ffbar2HZ = on"
        - "25:onMode = off"
        - "25:onIfMatch = 24 -24"
        - "24:onMode = off"
        - "24:onIfAny = 1 2 3 4 5"
        - "23:onMode = off"
        - "23:onIfAny = 12 14 16"
  nunuH_ZZ:
    channel: nunu
    process: ZZ
    cross_section_pb: 0.51e-3
    events: 6_000
    generator:
      pythia:
        - "HiggsSM:ffbar2HZ = on"
        - "25:onMode = off"
        - "25:onIfMatch = 23 23"
        - "23:onMode = off"
        - "23:onIfAny = 1 2 3 4 5 12 14 16"
      require:
        - {of: 23, to: [12, 14, 16], parent: 0}
        - {of: 23, to: [1, 2, 3, 4, 5], parent: 25, count: 2}
  ZZ_nunuqq:
    channel: nunu
    process: ZZ_nunuqq
    cross_section_pb: 0.15
    events: 80_000
    generator:
      pythia:
        - "WeakDoubleBoson:ffbar2gmZgmZ = on"
        - "WeakZ0:gmZmode = 2"
        - "23:onMode = off"
        - "23:onIfAny = 1 2 3 4 5 12 14 16"
      require: [{of: 23, to: [12, 14, 16]}, {of: 23, to: [1, 2, 3, 4, 5]}]
  WW_lnuqq:
    channel: nunu
    process: WW_lnuqq
    cross_section_pb: 1.2
    events: 50_000
    generator:
      pythia: ["WeakDoubleBoson:ffbar2WW = on"]
      require: [{of: 24, to: [11, 12, 13, 14, 15, 16]}, {of: 24, to: [1, 2, 3, 4, 5]}]
  qq:
    channel: nunu
    process: qq
    cross_section_pb: 54
    events: 600_000
    shard_events: 50_000  # fewer than 2 in 1,000 pass the preselection
    generator:
      pythia: ["WeakSingleBoson:ffbar2gmZ = on", "23:onMode = off", "23:onIfAny = 1 2 3 4 5"]
  # WW fusion. For a decay that has no such sample, `assumptions.fusion_gain` stands in.
  fusion_bb:
    channel: nunu
    process: bb
    events: 1_000
    fusion: true
    generator:
      pythia: ["HiggsSM:ff2Hff(t:WW) = on", "25:onMode = off", "25:onIfMatch = 5 -5"]
  fusion_cc:
    channel: nunu
    process: cc
    events: 1_000
    fusion: true
    generator:
      pythia: ["HiggsSM:ff2Hff(t:WW) = on", "25:onMode = off", "25:onIfMatch = 4 -4"]
  fusion_gg:
    channel: nunu
    process: gg
    events: 1_000
    fusion: true
    generator:
      pythia: ["HiggsSM:ff2Hff(t:WW) = on", "25:onMode = off", "25:onIfMatch = 21 21"]
  fusion_WW:
    channel: nunu
    process: WW
    events: 1_000
    fusion: true
    generator:
      pythia:
        - "HiggsSM:ff2Hff(t:WW) = on"
        - "25:onMode = off"
        - "25:onIfMatch = 24 -24"
        - "24:onMode = off"
        - "24:onIfAny = 1 2 3 4 5"
  fusion_ZZ:
    channel: nunu
    process: ZZ
    events: 1_000
    fusion: true
    generator:
      pythia:
        - "HiggsSM:ff2Hff(t:WW) = on"
        - "25:onMode = off"
        - "25:onIfMatch = 23 23"
        - "23:onMode = off"
        - "23:onIfAny = 1 2 3 4 5"

simulation:
  seed: 1
  scale: 1  # multiplies every sample's `events`
  shard_events: 5_000
  pythia:  # these follow every sample's own commands
    - "Beams:idA = 11"
    - "Beams:idB = -11"
    - "Beams:eCM = 240"
    - "PDF:lepton = on"  # initial-state radiation
    - "25:m0 = 125"
    - "Check:event = off"
  multiparton_interactions: false

selection:
  channel: mumu  # for `hcol skim`, whose files are no sample
  energy: 240  # keep it equal to Beams:eCM
  preselection:  # of the νν channel, applied while generating; null for none
    min_pt: 10
    missing_mass: [60, 140]
    visible_mass: [105, 160]
  # In mm. Files whose tracks are unsmeared get this, or the Higgs's flight would give it away.
  impact: {constant: 0.005, scattering: 0.01}

training:
  network: lite  # or full
  inputs: extended  # or paper
  epochs: 6
  batch_size: 128
  validation_fraction: 0.1
  test_fraction: 0.4  # cuts are chosen on one half of these, and counted on the other

measurement:
  min_effective_events: 10  # simulated events behind every region and category

# What is not simulated.
assumptions: {fusion_gain: 0.17, electron_penalty: 0.1, tau_penalty: 0.1}

# Four stages run only when --until names them: scaling, herwig, inputs and preselection.
# Networks of fewer than `fit_from` events have barely begun to learn, and follow no power law.
scaling: {channel: mumu, sizes: [100, 300, 1000, 3000], seeds: [3], fit_from: 300}
herwig: {folder: null}  # made by `python -m hcol_holistic.herwig_samples`
inputs_comparison: {sizes: [300, 1000, 3000], seeds: [1]}
preselection_comparison:
  {sizes: [100, 300, 1000, 2500], seeds: [2, 2, 2, 1], fit_from: 300, events: 10_000}

# --preset lays one of these over the rest of this file, and --set goes over both.
presets:
  smoke:
    simulation: {scale: 0.01}
    training: {epochs: 4, batch_size: 32, validation_fraction: 0.15}
    measurement: {min_effective_events: 2}
    peaks: {events: 200}
    scaling: {sizes: [5, 10, 20], seeds: [1], fit_from: 1}
    inputs_comparison: {sizes: [10]}
    preselection_comparison: {sizes: [10], seeds: [1], fit_from: 1, events: 50}
  quick: {}
  full:
    simulation: {scale: 180, shard_events: 20_000}
    channels:
      mumu: {events_per_class: 1_000_000}
      nunu: {events_per_class: 100_000}
    training:
      network: full
      epochs: 30
      batch_size: 512
      buffer_events: 131_072
      validation_events_per_class: 200_000
    peaks: {events: 100_000}
    scaling: {sizes: [100, 1000, 10_000, 30_000, 100_000, 300_000], seeds: [3], fit_from: 10_000}
    inputs_comparison: {sizes: [10_000, 30_000, 100_000, 300_000], seeds: [3]}
    preselection_comparison: {sizes: [3000, 10_000, 30_000, 100_000], seeds: [3], events: 2_000_000}
