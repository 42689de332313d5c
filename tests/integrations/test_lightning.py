import pytest
import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.nn import functional as F
from toys import attach, data, flat, hooks, mlp, train

import leanfit as lf
from leanfit.integrations.lightning import RecipeCallback
from leanfit.regularizers.pruning import Prune

RECIPE = lf.Recipe(
    lf.L2(0.05), lf.WeightDecay(0.1), lf.Dropout(0.2), lf.Mixup(n_classes=3), Prune(0.5, until=0.2),
    lf.WeightAverage(0.7), lf.EarlyStopping(3, min_gain=1.0),
)  # fmt: skip
BATCH, HELD_OUT = data(), data(seed=2)
pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


class Module(LightningModule):
    def __init__(self):
        super().__init__()
        self.net = mlp()

    def training_step(self, batch, index):
        return {"loss": F.cross_entropy(self.net(batch[0]), batch[1])}

    def validation_step(self, batch, index):
        self.log("val_loss", F.cross_entropy(self.net(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1, momentum=0.5)


def fit(folder, callback, resume=None):
    module, saver = Module(), ModelCheckpoint(folder, "{epoch}", save_top_k=-1)
    trainer = Trainer(
        accelerator="cpu", max_epochs=10, callbacks=[callback, saver], logger=False,
        enable_progress_bar=False, enable_model_summary=False,
    )  # fmt: skip
    loaders = (torch.utils.data.DataLoader(batches, batch_size=None) for batches in ([BATCH] * 2, [HELD_OUT]))
    trainer.fit(module, *loaders, ckpt_path=resume)
    return module, trainer.global_step


def test_the_callback_equals_the_plain_loop_and_resumes(tmp_path):
    model = mlp()
    with attach(model, RECIPE, optimizer=torch.optim.SGD(model.parameters(), 0.1, momentum=0.5), steps=20) as run:
        while not run.should_stop:
            train(run, BATCH, 2)
            run.validate(lambda: F.cross_entropy(model(HELD_OUT[0]), HELD_OUT[1]))
    for resume in (None, tmp_path / "epoch=2.ckpt"):
        module, steps = fit(tmp_path, RecipeCallback(RECIPE, seed=0), resume)
        assert steps == run.step == 10 and hooks(module) == 0
        torch.testing.assert_close(flat(module), flat(model))


def test_a_misspelt_monitor_is_named_and_the_module_is_released(tmp_path):
    callback = RecipeCallback(lf.Dropout(), monitor="val_los")
    with pytest.raises(lf.SettingError, match="Did you mean 'val_loss'"):
        fit(tmp_path, callback)
    assert hooks(callback.run.model) == 0
