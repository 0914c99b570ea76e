import torch

from qapref.training.optimizer import Optimizer


def create_parameter_groups():
    parameters = [torch.nn.Parameter(torch.arange(4.0) + offset) for offset in range(2)]
    return parameters, [
        {"params": parameters[:1], "lr": 0.1},
        {"params": parameters[1:], "lr": 0.3, "weight_decay": 0.2},
    ]


def test_steps_match_unfused_adamw_with_clipping_and_a_scheduler():
    (actual, groups), (expected, reference_groups) = create_parameter_groups(), create_parameter_groups()
    optimizer, reference = Optimizer(groups, max_gradient_norm=1.0), torch.optim.AdamW(reference_groups, weight_decay=0)
    scheduler = torch.optim.lr_scheduler.LambdaLR(reference, lambda step: 1 / (1 + step))
    for step in range(5):
        for first, second in (actual, expected):
            (first * second).square().sum().backward()
        optimizer.step(1 / (1 + step))
        torch.nn.utils.clip_grad_norm_(expected, 1.0)
        reference.step()
        reference.zero_grad()
        scheduler.step()
    torch.testing.assert_close(actual, expected)


def test_a_stored_state_holds_the_first_moment_the_second_moment_and_the_step_count():
    parameter = torch.nn.Parameter(torch.zeros(1))
    optimizer = Optimizer([{"params": [parameter], "lr": 0.1}])
    optimizer.load_state_dict({"0.0": torch.tensor([2.0]), "0.1": torch.tensor([3.0]), "0.2": torch.tensor(7.0)})
    parameter.grad = torch.zeros(1)
    optimizer.step()
    expected = {"0.0": torch.tensor([0.9 * 2]), "0.1": torch.tensor([0.999 * 3]), "0.2": torch.tensor(8.0)}
    torch.testing.assert_close(optimizer.state_dict(), expected)
