from hcol.learn.scoring.scorer import Scorer as Scorer
