"""``cllight learn``."""

from collections.abc import Sequence

from cllight.cli.parser import OneLineParser, add_learner_arguments, print_scores
from cllight.cli.startup import start


def main(arguments: Sequence[str]) -> None:
    parser = OneLineParser("cllight learn", "Teach the learner in RUN one more task. Any other option goes to fit.")
    add_learner_arguments(parser)
    parser.add_argument("--name", help="the task's name (default: the folder's)")
    chosen, options = parser.parse_known_args(arguments)
    start()
    from cllight.distributed import is_first_rank
    from cllight.learning.learn import learn

    scores = learn(chosen.run, chosen.folder, *options, name=chosen.name, skip_problems=chosen.skip_problems)
    if is_first_rank():
        print_scores(("task", "before", "after"), [(score.name, score.before, score.after) for score in scores])
