"""Identification: from candidate lines to systems, and to the transition that each line is.

trials.py       Each candidate is taken for each anchor transition, and the screen scores these redshift trials.
systems.py      Trials that agree merge into candidate systems. The judge scores each, knowing its rivals (rivals.py)
                and what lies around its lines (surroundings.py).
assignments.py  The systems compete for the lines, and those that stand are joined (joining.py) and named.
"""

import numpy as np

from qsoscan.networks import judge, screen
from qsoscan.search.config import MetalConfig
from qsoscan.search.flags import is_at_arm_join
from qsoscan.search.inference import Networks
from qsoscan.search.metals.detect.candidates import Candidates
from qsoscan.search.metals.detect.packed import PackedSpectra
from qsoscan.search.metals.detect.zoomed import ZoomedSpectra
from qsoscan.search.metals.identify.assignments import assign_lines
from qsoscan.search.metals.identify.line_lists import DECOY
from qsoscan.search.metals.identify.systems import merge_trials
from qsoscan.search.metals.identify.trials import make_trials
from qsoscan.search.preprocess.resample import Gridded


def identify_lines(
    networks: Networks,
    gridded: Gridded,
    packed: PackedSpectra,
    zoomed: ZoomedSpectra,
    unet_outputs: np.ndarray,
    candidates: Candidates,
    config: MetalConfig,
    decoys: bool = False,
) -> np.ndarray:
    """ASSIGNMENT rows for the lines of every system that stands, and for the candidates that none explains.

    With `decoys`, doublets of wrong separations compete with the real ones, and only they are named.
    """
    trials = make_trials(packed, zoomed, candidates, config, decoys)
    screen_scores = screen.split_outputs(networks.infer("screen", trials.screen_inputs))
    systems = merge_trials(packed, zoomed, unet_outputs, trials, screen_scores, config)
    judge_scores = judge.split_outputs(networks.infer("judge", systems.judge_inputs))
    row, anchor_pixel = systems.row, systems.centre[np.arange(systems.row.size), systems.anchor]
    at_join = is_at_arm_join(gridded, row, gridded.observed_wave(row, anchor_pixel - packed.origin[row]))
    system_logit = judge_scores.system_logit - np.float32(config.arm_join_logit) * at_join
    judge_scores = judge_scores._replace(system_logit=system_logit)
    assignments = assign_lines(packed, unet_outputs, candidates, systems, judge_scores, config)
    if decoys:
        assignments["named"] &= assignments["line_list"] == DECOY
    return assignments
