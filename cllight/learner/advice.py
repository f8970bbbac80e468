"""How to go on after a command on a learner was stopped."""

KEEP_THE_IMAGES = "the images are not learnt yet, so keep them; the same command continues"
NOTHING_CHANGED = "the learner is unchanged; run the same command again"
AFTER_CORRECTION = "cllight info says whether the change was made; if not, run the same command again"
AFTER_UNDO = "cllight info says whether the change is still there; look before you undo again"
