"""Trains a small network with Lightning, for ever. It knows nothing of autotune."""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Regression(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return nn.functional.mse_loss(self.network(batch[0]), batch[1])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters())


data = DataLoader(TensorDataset(torch.randn(8192, 256), torch.randn(8192, 256)), batch_size=128)
trainer = lightning.Trainer(
    devices=1, max_epochs=-1, accumulate_grad_batches=2, enable_checkpointing=False, logger=False
)
trainer.fit(Regression(), data)
