"""The model written the slow and obvious way: one example at a time, with transformers' own causal mask."""

import torch

from pipeline.models.sequence import FIRST_ROW


def hidden_states(network, tokens, segments, rows):
    def embed(token, segment):
        if token >= 0:
            return network.backbone.get_input_embeddings()(torch.tensor(token))
        return network.markers[segment] if token > FIRST_ROW else network.video(torch.tensor(rows[FIRST_ROW - token]))

    inputs = torch.stack([embed(t, s) + network.segments[s] for t, s in zip(tokens, segments, strict=True)])
    return network.backbone.base_model(inputs_embeds=inputs[None]).last_hidden_state[0]


def loss(network, example, rows):
    hidden = hidden_states(network, example.tokens, example.segments, rows)
    if example.task == "vasm":
        wanted = network.video.standardise(torch.tensor(rows[1:]))
        return (network.predict_rows(hidden[-len(rows) : -1]) - wanted).square().mean()
    everywhere = network.logits(hidden).log_softmax(dim=1)
    return -sum(everywhere[position, token] for position, token in example.targets.items())


@torch.no_grad()
def next_token(network, prompt, written, rows):
    segments = prompt.segments + prompt.segments[-1:] * len(written)
    return network.logits(hidden_states(network, prompt.tokens + written, segments, rows)[-1]).log_softmax(dim=0)


def beam_search(network, prompt, rows, eos, settings):
    beams, ended = [(0.0, [])], []
    for _ in range(settings.max_tokens + 1):
        longer = []
        for score, written in beams:
            scores = (score + settings.length_bonus + next_token(network, prompt, written, rows)).tolist()
            ended += [(scores[eos], written)] if written else []
            longer += [(value, [*written, token]) for token, value in enumerate(scores) if token != eos]
        beams = sorted(longer, reverse=True)[: settings.beams]
    return max(ended)[1]


def text(model, tokens):
    return model.builder.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False).strip()
