"""The layers of DepressionGraph. N is the number of regions, and M the width of a node's state."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from bidsapp.models.crops import Batch
from bidsapp.models.graph_layers import MeanReadout
from bidsapp.models.kernels.neighbours import Graphs, neighbour_layer
from bidsapp.models.kernels.recurrence import gru_states
from bidsapp.models.profiles import profiles

HEADS = 4
STATE_WEIGHT = 0.3  # Beside the profile, whose weights start small, so that the untrained GRU does not drown it.


class Encoder(nn.Module):
    """One GRU for all nodes, stepping from window to window, or from volume to volume `within` a window.

    With `mean_profile` (N x 2N), each region also gets its own projection of how its profile differs from that.
    """

    def __init__(self, length: int, width: int, within: bool, mean_profile: Tensor | None) -> None:
        super().__init__()
        self.within, self.gru = within, nn.GRU(1 if within else length, width)
        self.mean_profile: Tensor | None
        self.register_buffer("mean_profile", mean_profile, persistent=False)
        if mean_profile is not None:
            size = len(mean_profile)
            self.profile = nn.Parameter(torch.randn(size, width, 2 * size) * 0.1 * size**-0.5)

    def forward(self, batch: Batch) -> Tensor:
        """steps x crops x N x M."""
        windows = batch.windows
        if self.within:
            states = gru_states(windows.flatten(0, 2).T[..., None].contiguous(), self.gru)[-1]
        else:
            states = gru_states(windows.flatten(1, 2), self.gru)
        states = states.view(*windows.shape[:3], -1)
        if self.mean_profile is None:
            return states
        deviations = profiles(batch).sub_(self.mean_profile).flatten(0, 1).permute(1, 2, 0)
        return STATE_WEIGHT * states + (self.profile @ deviations).permute(2, 0, 1).unflatten(0, windows.shape[:2])


class FeatureChannel(nn.Module):
    """Channel 1: the neighbours' sum, maximum and minimum, then 3M to M to 1. A vector of N per graph.

    With `centred`, the sum is divided by the degree, and the node's own state is added to the hidden layer.
    """

    def __init__(self, width: int, centred: bool) -> None:
        super().__init__()
        self.centred, self.hidden, self.output = centred, nn.Linear(3 * width, width), nn.Linear(width, 1)

    def forward(self, nodes: Tensor, graphs: Graphs) -> Tensor:
        flat = nodes.flatten(0, 1)
        hidden = neighbour_layer(flat, graphs, self.hidden.weight, self.centred).add_(self.hidden.bias)
        if self.centred:
            hidden = hidden + flat
        return (hidden.relu_() @ self.output.weight[0] + self.output.bias).view(nodes.shape[:2])


class NodeChannel(nn.Module):
    """Channel 2: top-k pooling (Gao and Ji, 2019) from N nodes to N/2 to 1. A vector of M per graph.

    Gating scales a node, so both scores follow from two projections, and only the winner is ever gathered.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.directions = nn.Parameter(torch.empty(2, width).uniform_(-(width**-0.5), width**-0.5))

    def forward(self, nodes: Tensor) -> Tensor:
        directions = functional.normalize(self.directions, dim=1)
        with torch.no_grad():
            first, second = (nodes @ directions.T).unbind(dim=-1)
            score, half = first.topk((nodes.shape[1] + 1) // 2, dim=1)
            winner = half.gather(1, (score.tanh() * second.gather(1, half)).argmax(dim=1, keepdim=True))
        chosen = nodes[torch.arange(len(nodes), device=nodes.device), winner[:, 0]]
        for direction in directions:
            chosen = chosen * (chosen @ direction).tanh()[:, None]
        return chosen


class TimeEncoder(nn.Module):
    """A ViT block (Dosovitskiy et al., 2021) over the windows, with positions, read at a class token.

    Only that token's output is used, so only its query and its feed-forward pass are computed.
    """

    def __init__(self, features: int, steps: int) -> None:
        super().__init__()
        self.features, width = features, -(-features // HEADS) * HEADS
        self.token = nn.Parameter(0.02 * torch.randn(width))
        self.positions = nn.Parameter(0.02 * torch.randn(steps, width))
        self.block = nn.TransformerEncoderLayer(width, HEADS, width, 0.0, "gelu", batch_first=True, norm_first=True)

    def forward(self, sequence: Tensor, real: Tensor) -> Tensor:
        sequence = functional.pad(sequence, (0, len(self.token) - self.features)) + self.positions[: sequence.shape[1]]
        token, block = self.token.expand(len(sequence), 1, -1), self.block
        tokens = block.norm1(torch.cat([token, sequence], dim=1))
        padding = functional.pad(~real, (1, 0))
        token = token + block.self_attn(tokens[:, :1], tokens, tokens, padding, need_weights=False)[0]
        token = token + block.linear2(functional.gelu(block.linear1(block.norm2(token))))
        return token[:, 0, : self.features]


class DepressionGraphModule(nn.Module):
    """Encoder, read-out of each window's graph, then a weighted sum and a transformer over time."""

    def __init__(self, settings: Any, n_regions: int, length: int, steps: int, mean_profile: Tensor | None) -> None:
        super().__init__()
        width, readout = settings.width, settings.readout
        self.encoder = Encoder(length, width, settings.encoder == "within", mean_profile)
        self.channel1 = FeatureChannel(width, settings.centred) if readout in ("both", "channel1") else None
        self.channel2 = NodeChannel(width) if readout in ("both", "channel2") else None
        self.pooling = MeanReadout(readout, width, width) if readout in ("gcn", "gin") else None
        features = {"both": n_regions + width, "channel1": n_regions}.get(readout, width)
        self.time_weights = nn.Parameter(torch.zeros(steps))
        self.transformer = TimeEncoder(features, steps) if settings.transformer else None
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(features * (2 if settings.transformer else 1), 1)

    def last_layer(self, states: Tensor, batch: Batch) -> Tensor:
        """The features that the output is linear in: 2 (M + N) per crop in the whole model."""
        nodes, parts = states.flatten(0, 1), []
        if self.channel1:
            parts.append(self.channel1(nodes, batch.graphs))
        if self.channel2:
            parts.append(self.channel2(nodes))
        if self.pooling:
            parts.append(self.pooling(nodes, torch.from_numpy(batch.graphs.adjacency).to(nodes)))
        sequence = torch.cat(parts, dim=1).unflatten(0, states.shape[:2]).transpose(0, 1)
        weights = self.time_weights[: len(states)].masked_fill(~batch.real, -torch.inf).softmax(dim=1)
        summed = (weights[..., None] * sequence).sum(dim=1)
        return torch.cat([summed, self.transformer(sequence, batch.real)], dim=1) if self.transformer else summed

    def from_states(self, states: Tensor, batch: Batch) -> Tensor:
        return self.output(self.dropout(self.last_layer(states, batch)))[:, 0]

    def forward(self, batch: Batch) -> Tensor:
        return self.from_states(self.encoder(batch), batch)
