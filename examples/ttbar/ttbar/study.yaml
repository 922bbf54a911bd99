# With no sample of `role: data`, the fit is to the expected events.
study: ttbar
luminosity_fb: 3.4
samples:
  ttbar:
    role: signal
    cross_section_pb: 832
    events: 60_000
    generator: {pythia: ["Top:gg2ttbar = on", "Top:qqbar2ttbar = on"]}
  single_top:
    role: background
    cross_section_pb: 217
    events: 30_000
    generator: {pythia: ["Top:qq2tq(t:W) = on"]}
simulation: {pythia: ["Beams:eCM = 13000"], multiparton_interactions: false}
cuts: {lepton_pt: 30, jet_pt: 30, tagger: btagDeepFlavB, b_tag: 0.2783}
bins: 11

# The sizes are typical, and not measured. docs/corrections.md shows how to use published ones.
corrections:
  shifts:
    jet_scale_barrel: {objects: Jet, size: 0.02, where: {abs_eta: [0, 1.3]}}
    jet_scale_endcap: {objects: Jet, size: 0.04, where: {abs_eta: [1.3, null]}}
    b_jet_scale: {objects: Jet, size: 0.01, where: {hadronFlavour: 5}}
    muon_scale: {objects: Muon, size: 0.002}
    electron_scale: {objects: Electron, size: 0.005}
  weight_variations:
    b_tag_soft: {per: TaggedJet, up: 1.02, down: 0.98, where: {hadronFlavour: 5, pt: [0, 100]}}
    b_tag_hard: {per: TaggedJet, up: 1.04, down: 0.96, where: {hadronFlavour: 5, pt: [100, null]}}
    c_tag: {per: TaggedJet, up: 1.1, down: 0.9, where: {hadronFlavour: 4}}
    light_tag: {per: TaggedJet, up: 1.2, down: 0.8, where: {hadronFlavour: 0}}
    lepton_efficiency: {up: 1.02, down: 0.98}

presets:
  quick: {}
  smoke: {simulation: {scale: 0.02}, bins: 4}
