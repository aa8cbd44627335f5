"""A data-parallel script that knows nothing of flopwatch. Rank 1 is killed in its sixth step."""

import os
import signal
import time

import torch
from torch import distributed, nn

distributed.init_process_group("gloo")
net = nn.parallel.DistributedDataParallel(nn.Linear(8, 4))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for step in range(1, 100):
    loss = net(torch.ones(3, 8)).sum()
    if step == 6 and distributed.get_rank() == 1:
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL)
    loss.backward()
    optimizer.step()
