"""What the paper reports: "Elaborating Higgs to dimuon decay from gluon fusion by decorrelation
and jet substructure". Its samples are NLO and its detector differs, so these are for comparison."""

#: Table 1.
AUC = {"bdt_S": 0.72, "bdt_J": 0.77, "disco_dnn_S": 0.71, "disco_dnn_J": 0.76}
SIGNIFICANCE = {"bdt_S": 1.64, "bdt_J": 1.78, "disco_dnn_S": 1.61, "disco_dnn_J": 1.76}

#: Tables 3 and 4: the least and the greatest R over the jet counts, for signal and background.
DCOR = {
    "dnn_S": {"signal": (0.33, 0.39), "background": (0.30, 0.31)},
    "dnn_J": {"signal": (0.24, 0.35), "background": (0.18, 0.31)},
    "disco_dnn_S": {"signal": (0.006, 0.011), "background": (0.018, 0.022)},
    "disco_dnn_J": {"signal": (0.006, 0.008), "background": (0.010, 0.019)},
}

#: Tables 5 and 6: signal events, their VBF share in percent, and background events.
CATEGORIES = {
    "disco_dnn_S": [
        (212.45, 2.5, 545713),
        (169.93, 3.4, 193690),
        (170.17, 4.4, 130068),
        (212.65, 5.8, 96033),
        (42.65, 7.5, 11317),
        (42.41, 8.6, 7254),
    ],
    "disco_dnn_J": [
        (85.09, 7.4, 389125),
        (127.42, 6.0, 216714),
        (297.62, 5.3, 260441),
        (127.66, 3.3, 61487),
        (127.53, 2.1, 40971),
        (42.52, 1.7, 9348),
        (42.41, 1.4, 5933),
    ],
}
