"""The top of a review's page: may this be merged?"""

from ascend_hil.record.model import Run
from ascend_hil.record.review import Effect, Entry, Review
from ascend_hil.record.review_rules import judge_review
from ascend_hil.report.answer import Answer, Blocker, Changes, News, Note, Ruling
from ascend_hil.report.blockers import finding_blocker, gap_lines
from ascend_hil.report.language import Language
from ascend_hil.report.review_output import HEADINGS, notes
from ascend_hil.report.shipping import candidate, caveats


def review_answer(run: Run, review: Review, lang: Language) -> Answer:
    judgement, base = judge_review(run, review), (run.review_of or "")[:9]
    grounds = lang("A review against {base}. No release policy has judged it.", base=base)
    if review.narrowed_to:
        grounds += lang(" It ran only {part}.", part=review.narrowed_to)
    fixed = [entry for entry in review.entries if entry.effect is Effect.FIXED]
    fixes = tuple((_told(entry, lang), entry.checks) for entry in fixed)
    changes = Changes(lang("Fixed"), sum(len(entry.checks) for entry in fixed), "good", fixes)
    broken = (_blocker(run, entry, lang) for entry in review.entries if entry.effect.is_regression)
    return Answer(
        *candidate([run], [review.subject], lang),
        ruling=Ruling(lang("May this be merged?"), judgement.verdict, grounds, gaps=gap_lines(judgement.gaps, lang)),
        blockers=(*broken, *(finding_blocker([run], gap, lang) for gap in judgement.gaps)),
        notes=(*caveats([run], lang), Note(" ".join(notes(review)), "info")),
        news=News(base, (changes,)) if fixed else None,
    )


def _blocker(run: Run, entry: Entry, lang: Language) -> Blocker:
    generations = sorted({check.generation.upper() for check in run.checks if check.id in entry.checks})
    details = tuple(filter(None, (entry.reproduce, *entry.checks)))
    return Blocker(", ".join(generations) or "-", lang(HEADINGS[entry.effect]), _told(entry, lang), details)


def _told(entry: Entry, lang: Language) -> str:
    text = lang("{title}. On the base, {old}. Now, {new}.", title=entry.title, old=entry.before or "-", new=entry.after)
    return text + lang(" First bad commit: {commit}.", commit=entry.first_bad) if entry.first_bad else text
