"""The top of a review's page: may this be merged?"""

from ascend_hil.record.findings import Verdict
from ascend_hil.record.model import Run
from ascend_hil.record.review import Effect, Entry, Review
from ascend_hil.report.answer import Answer, Blocker, Changes, News, Note, Ruling
from ascend_hil.report.language import Language
from ascend_hil.report.review_output import HEADINGS, notes, unreached_lines
from ascend_hil.report.shipping import candidate, caveats


def review_answer(run: Run, review: Review, lang: Language) -> Answer:
    base = (run.review_of or "")[:9]
    grounds = lang("A review against {base}. No release policy has judged it.", base=base)
    mended = [entry for entry in review.entries if entry.effect is Effect.FIXED]
    fixes = tuple((_told(entry, lang), entry.checks) for entry in mended)
    lines = tuple((line, ()) for line in unreached_lines(review))
    changes = (
        Changes(lang("Mended"), sum(len(entry.checks) for entry in mended), "good", fixes),
        Changes(lang("Changed lines that no check reached"), sum(map(len, review.unreached.values())), "warn", lines),
    )
    return Answer(
        *candidate([run], [review.subject], lang),
        ruling=Ruling(lang("May this be merged?"), Verdict.PASS if review.passes else Verdict.FAIL, grounds),
        blockers=tuple(_blocker(run, entry, lang) for entry in review.entries if entry.effect.blocks),
        notes=(*caveats([run], lang), Note(" ".join(notes(review)), "info")),
        news=News(base, tuple(each for each in changes if each.items)),
    )


def _blocker(run: Run, entry: Entry, lang: Language) -> Blocker:
    generations = sorted({check.generation.upper() for check in run.checks if check.id in entry.checks})
    details = tuple(filter(None, (entry.reproduce, *entry.checks)))
    is_failure = entry.effect is not Effect.NOT_JUDGED
    return Blocker(", ".join(generations) or "-", lang(HEADINGS[entry.effect]), _told(entry, lang), details, is_failure)


def _told(entry: Entry, lang: Language) -> str:
    text = lang("{title}. On the base, {old}. Now, {new}.", title=entry.title, old=entry.before or "-", new=entry.after)
    return text + lang(" First bad commit: {commit}.", commit=entry.first_bad) if entry.first_bad else text
