study: z_peak
files: []  # NanoAOD files
muon_pt: 20
