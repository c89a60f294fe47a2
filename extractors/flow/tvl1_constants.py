"""The schedule and constants of OpenCV's `DualTVL1`, which TV-L1 on a CPU and on a GPU share."""

LEVELS, LEVEL_RATIO = 5, 0.8
WARPS = 5  # linearisations at each level
ROUNDS, ITERATIONS = 10, 30  # each round begins with a 5 x 5 median filter
TOLERANCE_PIXELS = 0.01  # the root-mean-square change at which a warp has converged
TAU, LAMBDA, THETA = 0.25, 0.15, 0.3
BICUBIC_SHARPNESS = -0.75
FLAT_SLOPE = 2.0**-23  # a squared slope below this counts as none
