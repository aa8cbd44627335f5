import functools
import itertools

import pytest
import torch
from hypothesis import settings
from torch import distributed
from torch.testing._internal.distributed.fake_pg import FakeStore

pytest.register_assert_rewrite("support")
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")

_numbers = itertools.count()


@pytest.fixture(autouse=True)
def _fresh_state():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def follow(tmp_path):
    from following import following

    return functools.partial(following, tmp_path)


@pytest.fixture
def fake_mesh():
    """Of two ranks, whose collectives do nothing."""
    distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    yield distributed.init_device_mesh("cpu", (2,))
    distributed.destroy_process_group()


@pytest.fixture
def define_op():
    """Defines ops with one kernel for every back end, until the end of the test."""
    libraries = []

    def define(schema, kernel, namespace=None):
        namespace = namespace or f"test_ops_{next(_numbers)}"
        library = torch.library.Library(namespace, "FRAGMENT")
        libraries.append(library)
        name = library.define(schema)
        library.impl(name, kernel, "CompositeExplicitAutograd")
        return getattr(getattr(torch.ops, namespace), name)

    yield define
    for library in libraries:
        library._destroy()
