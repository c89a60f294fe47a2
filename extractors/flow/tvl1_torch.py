"""The TV-L1 of `tvl1.py` for a GPU: many pairs of frames at once, in plain tensor operations.

Each pair stops after the iteration at which it would stop alone, so its flow does not depend on its batch.
"""

import torch
from torch import nn
from torch.nn import functional

from pipeline.extractors.flow import tvl1


class TVL1(nn.Module):
    def forward(self, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        """uint8 [N, H, W] twice -> float32 [N, H, W, 2], in pixels."""
        levels = [torch.stack([first, second], dim=1).float()]
        while len(levels) < tvl1.LEVELS:
            levels.append(_shrunk(levels[-1]))
        flow = torch.zeros_like(levels[-1])
        for pair in reversed(levels):
            flow = functional.interpolate(flow, pair.shape[2:], mode="bilinear") / tvl1.LEVEL_RATIO
            dual = flow.new_zeros(len(flow), 2, *flow.shape[1:])  # [N, across or down, part of the flow, H, W]
            layers = _with_slopes(pair[:, 1:])
            for _ in range(tvl1.WARPS):
                _solve(_linearised(pair[:, :1], layers, flow), flow, dual)
        return flow.movedim(1, -1)


def _shrunk(pictures: torch.Tensor) -> torch.Tensor:
    """OpenCV rounds the new size, and torch rounds it down."""
    height, width = (round(side * tvl1.LEVEL_RATIO) for side in pictures.shape[2:])
    padded = functional.pad(pictures, (0, 1, 0, 1), "replicate")
    return functional.interpolate(padded, scale_factor=tvl1.LEVEL_RATIO, mode="bilinear")[..., :height, :width]


def _with_slopes(picture: torch.Tensor) -> torch.Tensor:
    """[N, 1, H, W] -> [N, 3, H, W]"""
    padded = functional.pad(picture, (1, 1, 1, 1), "replicate")
    across, down = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    return torch.cat([picture, across / 2, down / 2], dim=1)


def _linearised(source: torch.Tensor, layers: torch.Tensor, flow: torch.Tensor) -> torch.Tensor:
    """[N, 4, H, W]: the two slopes, the brightness error at zero flow, and -1 / the squared slope."""
    height, width = source.shape[2:]
    axes = (torch.arange(side, device=flow.device) for side in (width, height))
    places = (torch.stack(torch.meshgrid(*axes, indexing="xy")) + flow).movedim(1, -1)
    grid = (2 * places + 1) / places.new_tensor([width, height]) - 1
    warped, slopes = functional.grid_sample(layers, grid, "bicubic", align_corners=False).split([1, 2], dim=1)
    error = warped - (slopes * flow).sum(dim=1, keepdim=True) - source
    steepness = slopes.square().sum(dim=1, keepdim=True).clamp(min=torch.finfo(torch.float32).eps)
    return torch.cat([slopes, error, -1 / steepness], dim=1)


def _solve(terms: torch.Tensor, flows: torch.Tensor, duals: torch.Tensor) -> None:
    """One warp, in place. A pair that has converged leaves the batch."""
    flow, dual, places = flows, duals.clone(), torch.arange(len(flows), device=flows.device)
    tolerance = tvl1.TOLERANCE_PIXELS * flows[0, 0].numel() ** 0.5
    for iteration in range(tvl1.ROUNDS * tvl1.ITERATIONS):
        if iteration % tvl1.ITERATIONS == 0:
            flow = median_filtered(flow)
        moving = _iterate(terms, flow, dual) > tolerance
        if not moving.all():
            done, kept = (~moving).nonzero()[:, 0], moving.nonzero()[:, 0]
            flows[places[done]], duals[places[done]] = flow[done], dual[done]
            terms, flow, dual, places = terms[kept], flow[kept], dual[kept], places[kept]
            if not len(places):
                return
    flows[places], duals[places] = flow, dual


def _iterate(terms: torch.Tensor, flow: torch.Tensor, dual: torch.Tensor) -> torch.Tensor:
    """Updates `flow` and `dual`, and returns the size of each pair's step."""
    most = tvl1.LAMBDA * tvl1.THETA
    pull = terms[:, 2].addcmul(terms[:, 0], flow[:, 0]).addcmul_(terms[:, 1], flow[:, 1])
    pull.mul_(terms[:, 3]).clamp_(-most, most)
    step = dual[:, 0] + dual[:, 1]
    step[..., 1:].sub_(dual[:, 0, ..., :-1])
    step[..., 1:, :].sub_(dual[:, 1, :, :-1])
    flow += step.mul_(tvl1.THETA).addcmul_(pull[:, None], terms[:, :2])

    slopes, rate = torch.zeros_like(dual), tvl1.TAU / tvl1.THETA
    torch.sub(flow[..., 1:], flow[..., :-1], out=slopes[:, 0, ..., :-1])
    torch.sub(flow[..., 1:, :], flow[..., :-1, :], out=slopes[:, 1, :, :-1])
    dual.add_(slopes, alpha=rate).div_(torch.hypot(slopes[:, :1], slopes[:, 1:]).mul_(rate).add_(1))
    return torch.linalg.vector_norm(step, dim=(1, 2, 3))


def median_filtered(pictures: torch.Tensor) -> torch.Tensor:
    """The median of each 5 x 5 patch, from minima and maxima alone. `torch.median` would sort every patch apart."""
    height, width = pictures.shape[2:]
    padded = functional.pad(pictures, (2, 2, 2, 2), "replicate")
    columns = _sorted([padded[..., top : top + height, :] for top in range(5)])
    grid = [_sorted([rank[..., left : left + width] for left in range(5)]) for rank in columns]
    # With its rows and columns in order, a patch's median is that of three values from the middle diagonals.
    above, middle, below = (_sorted([grid[r][d - r] for r in range(5) if 0 <= d - r < 5]) for d in (3, 4, 5))
    return _sorted([above[-1], middle[2], below[0]])[1]


def _sorted(values: list[torch.Tensor]) -> list[torch.Tensor]:
    """Up to five tensors, put in order at each pixel by a sorting network."""
    for low, high in [(0, 1), (3, 4), (2, 4), (2, 3), (0, 3), (0, 2), (1, 4), (1, 3), (1, 2)]:
        if high < len(values):
            values[low], values[high] = values[low].minimum(values[high]), values[low].maximum(values[high])
    return values
