"""A method in a script or a notebook, with a ``Trainer`` of the user's own."""

import pytest
import torch
from lightning.pytorch import Callback, Trainer, seed_everything
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from support import Interrupted, fit, results

from cllight.data import TaskStream
from cllight.errors import CllightError
from cllight.methods import ER, Finetune, Joint, Ridge
from cllight.networks import MLP

pytestmark = pytest.mark.filterwarnings("ignore:`max_epochs` was not set", "ignore:The number of training batches")


def stream(data, **changes):
    return TaskStream(**{"name": "blobs", "root": str(data), "tasks": 3, "batch_size": 13, "validation": 0.1} | changes)


def trainer(**settings):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False, "accelerator": "cpu"}
    return Trainer(**quiet | settings)


def made(kind, **settings):
    seed_everything(0)
    return kind(network=MLP(), optimizer="sgd", lr=0.05, **settings)


@pytest.mark.parametrize(("name", "kind"), [("joint", Joint), ("finetune", Finetune), ("ridge", Ridge)])
def test_lightnings_defaults_give_what_the_command_gives(data, name, kind):
    command = fit(data, "run", name, network="cllight.networks.MLP", scenario="class")
    method = made(kind)
    Trainer(accelerator="cpu").fit(method, datamodule=stream(data))
    torch.testing.assert_close(method.net.state_dict(), command.net.state_dict(), rtol=0, atol=0)
    assert method.results()["matrix"] == results("run")["matrix"]


def test_a_stream_serves_one_method_after_another_and_a_method_goes_on(data):
    whole, pieces, tasks = made(ER), made(ER), stream(data)
    trainer().fit(made(Joint), datamodule=tasks)
    trainer().fit(whole, datamodule=tasks)
    trainer().fit(pieces, datamodule=stream(data, first_tasks=1))
    trainer().fit(pieces, datamodule=tasks)
    torch.testing.assert_close(pieces.net.state_dict(), whole.net.state_dict(), rtol=0, atol=0)
    with pytest.raises(CllightError, match="built for other tasks"):
        trainer().fit(pieces, datamodule=stream(data, tasks=2))


class StopAt(Callback):
    def __init__(self, step):
        self.step = step

    def on_train_batch_start(self, trainer, method, *_):
        if method.cursor.step == self.step:
            raise Interrupted


@pytest.mark.parametrize("step", [4, 7])
def test_lightnings_own_checkpoints_resume(data, step):
    whole, resumed = made(ER, momentum=0.9), made(ER, momentum=0.9)
    trainer().fit(whole, datamodule=stream(data))
    saver = ModelCheckpoint("saved")
    with pytest.raises(Interrupted):
        stopped = trainer(enable_checkpointing=True, callbacks=[saver, StopAt(step)])
        stopped.fit(made(ER, momentum=0.9), datamodule=stream(data))
    trainer().fit(resumed, datamodule=stream(data), ckpt_path=saver.best_model_path, weights_only=True)
    torch.testing.assert_close(resumed.net.state_dict(), whole.net.state_dict(), rtol=0, atol=0)


class StopsAfterAnEpoch(Callback):
    def on_train_epoch_end(self, trainer, method):
        trainer.should_stop = True


def test_a_stopped_method_goes_on_only_from_the_end_of_an_epoch(data):
    whole, paused, interrupted = (made(ER, momentum=0.9) for _ in range(3))
    trainer().fit(whole, datamodule=stream(data))
    trainer(callbacks=[StopsAfterAnEpoch()]).fit(paused, datamodule=stream(data))
    trainer().fit(paused, datamodule=stream(data))
    torch.testing.assert_close(paused.net.state_dict(), whole.net.state_dict(), rtol=0, atol=0)
    with pytest.raises(Interrupted):
        trainer(callbacks=[StopAt(4)]).fit(interrupted, datamodule=stream(data))
    with pytest.raises(CllightError, match="stopped inside an epoch"):
        trainer().fit(interrupted, datamodule=stream(data))


def test_a_checkpoint_from_inside_an_epoch_is_not_resumed(data):
    saver = ModelCheckpoint("saved", every_n_train_steps=4)
    trainer(enable_checkpointing=True, callbacks=[saver]).fit(made(ER), datamodule=stream(data))
    with pytest.raises(CllightError, match="saved inside an epoch"):
        trainer().fit(made(ER), datamodule=stream(data), ckpt_path=saver.best_model_path)


def test_callbacks_and_loggers_see_this_epochs_metrics(data):
    seen = []

    class Watcher(Callback):
        def on_train_epoch_end(self, trainer, method):
            seen.append((float(trainer.callback_metrics["validation/loss"]), method.validate().loss))

    logger, callbacks = CSVLogger("logs"), [Watcher(), LearningRateMonitor("epoch")]
    trainer(logger=logger, callbacks=callbacks).fit(made(Finetune), datamodule=stream(data))
    assert len(seen) == 6 and all(logged == pytest.approx(measured) for logged, measured in seen)
    with open(logger.experiment.metrics_file_path) as file:
        assert {"validation/loss", "lr-SGD"} <= set(file.readline().strip().split(","))


class ChangesGradients(Callback):
    def on_after_backward(self, trainer, method):
        pass


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"max_epochs": 5}, "--model.epochs"),
        ({"max_steps": 5}, "--model.epochs"),
        ({"limit_test_batches": 1}, "every test image"),
        ({"val_check_interval": 0.5}, "after each epoch"),
        ({"precision": "bf16-true"}, "32-true, 64-true or bf16-mixed"),
        ({"max_time": {"hours": 1}}, "Timer"),
        ({"callbacks": [EarlyStopping("validation/loss")]}, "plateau"),
        ({"callbacks": [ChangesGradients()]}, "ChangesGradients.on_after_backward would never be called"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(data, settings, cause):
    with pytest.raises(CllightError, match=cause):
        trainer(**settings).fit(made(Finetune), datamodule=stream(data))


def test_a_data_loader_is_refused():
    with pytest.raises(CllightError, match="needs a stream of tasks"):
        trainer().fit(made(Finetune), torch.utils.data.DataLoader([0]))
