import torch
from torch import nn

net = nn.Sequential(nn.Dropout(0.1), nn.Linear(2, 1))
net[1].weight.data, net[1].bias.data = torch.tensor([[2.0, -1.0]]), torch.zeros(1)
