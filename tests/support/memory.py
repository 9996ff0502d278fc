"""Planted tensors, for a kernel that has `torch` and a `device`."""

MIB = 1 << 20

HOLDERS = {
    "plain": ("variable", MIB),
    "views": ("variable", 2 * MIB),
    "weight": ("variable", 6 * MIB),
    "optimizer": ("variable", 3 * MIB),
    "the last traceback": ("traceback", 5 * MIB),
}

LEAK = """
%%gpuprofile --memory
layer = torch.nn.Linear(256, 256, device=device)
optimizer, kept = torch.optim.SGD(layer.parameters(), lr=0.1), []
for _ in range(10):
    output = layer(torch.ones(256, 256, device=device))
    output.sum().backward()
    optimizer.step()
    kept.append({})
"""


def plant_holders(kernel):
    """Plants HOLDERS and an output of 4 MiB, whose name is returned."""
    kernel.run(
        """
        def mib(count): return torch.ones(count << 18, device=device)
        def fail(tensor): raise ValueError
        plain = mib(1)
        views = dict(zip("ab", mib(2).chunk(2)))
        weight = mib(3).requires_grad_()
        weight.grad = mib(3)
        optimizer = torch.optim.SGD([weight], lr=0.1, momentum=0.9)
        optimizer.step()
        class Quiet(list):
            __repr__ = object.__repr__
        """
    )
    output = kernel.run("Quiet([mib(4)])")
    kernel.run("fail(mib(5))", expect_error=True)
    return f"Out[{output.count}]"
