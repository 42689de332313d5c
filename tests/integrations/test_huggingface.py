import pytest
import torch
from torch.nn import functional as F
from toys import attach, flat, hooks, tiny_bert
from transformers import TrainingArguments

import leanfit as lf
from leanfit.integrations.huggingface import RecipeTrainer
from leanfit.regularizers.pruning import Prune

BATCH = {"input_ids": torch.arange(20).view(4, 5), "labels": torch.tensor([0, 1, 2, 0])}
ROWS = [{name: tensor[row] for name, tensor in BATCH.items()} for row in range(4)]
RECIPE = lf.Recipe(
    lf.L2(0.05), lf.WeightDecay(0.1), lf.LabelSmoothing(0.3, n_classes=3), Prune(0.5, until=0.2),
    lf.WeightAverage(0.7), lf.EarlyStopping(3, min_gain=1.0),
)  # fmt: skip


def quiet_bert():
    return tiny_bert(hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0, initializer_range=0.3)


def trainer(folder, recipe=RECIPE, eval_dataset=ROWS, **options):
    arguments = TrainingArguments(
        folder, use_cpu=True, max_steps=10, per_device_train_batch_size=2, gradient_accumulation_steps=2,
        optim="sgd", learning_rate=0.1, lr_scheduler_type="constant", max_grad_norm=0.0,
        eval_strategy="steps", eval_steps=1, save_steps=3, report_to="none", disable_tqdm=True,
    )  # fmt: skip
    return RecipeTrainer(
        quiet_bert(), arguments, train_dataset=ROWS, eval_dataset=eval_dataset, recipe=recipe, **options
    )


def test_the_trainer_equals_the_plain_loop_and_resumes(tmp_path):
    model = quiet_bert()
    with attach(model, RECIPE, steps=10) as run:
        while not run.should_stop:
            batch = run.augment(BATCH)
            run.optimizer.zero_grad()
            (F.cross_entropy(model(batch["input_ids"]).logits, batch["labels"]) + run.penalty()).backward()
            run.optimizer.step()
            run.validate(lambda: model(**BATCH).loss)
    for resume in (None, str(tmp_path / "checkpoint-3")):
        ours = trainer(tmp_path)
        assert ours.train(resume_from_checkpoint=resume).global_step == run.step == 5
        torch.testing.assert_close(flat(ours.model), flat(model))


def test_a_misspelt_monitor_is_named_and_the_model_is_released(tmp_path):
    ours = trainer(tmp_path, lf.Dropout(), {"dev": ROWS})
    with pytest.raises(lf.SettingError, match="Did you mean 'eval_dev_loss'"):
        ours.train()
    assert hooks(ours.model) == 0
