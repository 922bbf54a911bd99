"""`DisCoLoss` in your own training loop: a classifier that must not learn the mass."""

import torch

import hcol


def toy_events(n):
    """A peak on a flat spectrum, with one honest feature and one that gives the mass away."""
    label = torch.randint(2, (n,)).float()
    mass = torch.where(label == 1, 125 + 2 * torch.randn(n), 110 + 40 * torch.rand(n))
    features = torch.stack([label + torch.randn(n), (mass - 125) / 10 + 0.3 * torch.randn(n)], 1)
    return features, mass, label


def train(strength):
    model = torch.nn.Sequential(torch.nn.Linear(2, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    classification, disco = torch.nn.BCEWithLogitsLoss(), hcol.DisCoLoss()
    for step in range(400):
        features, mass, label = toy_events(4000)
        logit = model(features).squeeze(1)
        # With the labels as groups, the score is made independent of the mass within each class.
        dependence = disco(logit.sigmoid(), mass, groups=label)
        # R ignores the score's scale, so at full strength it would overrule an untrained network.
        loss = classification(logit, label) + strength * min(1, step / 200) * dependence
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return model


torch.manual_seed(0)
features, mass, label = toy_events(40_000)
for strength in (0, 3):
    score = train(strength)(features).squeeze(1).sigmoid().detach()
    accuracy = (score.round() == label).float().mean()
    test = hcol.independence_test(score[label == 0], mass[label == 0], permutations=0)
    print(
        f"strength {strength}: accuracy {accuracy:.3f}, background R {test.correlation:.3f} "
        f"(noise floor {test.noise_floor:.3f})"
    )
