from hcol_hmumu.processor import HmumuProcessor as HmumuProcessor
