"""The few words of other languages that mark, deny or hedge an answer."""

import re

# For each language: "the answer", with any adjective, and "is" with any denial around it.
_PHRASES = (
    (r"(?:respuesta|solución|resultado)(?: (?:correcta|final))?", r"(no )?(?:es|sería)"),
    (r"(?:(?:bonne )?réponse|résultat)(?: (?:correcte|finale?))?", r"(?:est|(n['’]est pas))"),
    (r"(?:antwort|ergebnis|lösung)", r"(?:ist|lautet)( nicht)?"),
    (r"(?:risposta|risultato)(?: (?:corretta|giusta|finale))?", r"(non )?è"),
    (r"(?:resposta|resultado)(?: (?:correta|certa|final))?", r"(não )?é"),
    (r"antwoord", r"is( niet)?"),
    (r"odpowiedź", r"to( nie)?"),
    (r"jawaban(?:nya)?", r"(?:adalah|(bukan))"),
    (r"(?:đáp án|câu trả lời)(?: đúng)?", r"(không phải )?là"),
    (r"ответ", r"[-—–]( не)?"),
    (r"(?:cevap|yanıt|उत्तर|الجواب|الإجابة)", r"(?!)()"),
)
_MARKS = [
    *(re.compile(rf"\b{noun}(?:\*{{0,2}} ?[:：]| {verb}(?!\w):?)", re.I) for noun, verb in _PHRASES),
    re.compile(r"答案(?:[:：]|(不)?(?:是|为|為)[:：]?)"),
    re.compile(r"(?:答え|正解|정답|답)(?:[:：]|は|은)()"),
]
_OR = re.compile(
    r"(?<=\w),? (?:o|ou|oder|oppure|of|lub|atau|hoặc|или|veya) (?=\w)|\s?(?:或者?|还是|または|또는)\s?"
)
# These close the sentence, and come after the answer.
_IS = re.compile(r"\s?(?:です|입니다)")
_IS_NOT = re.compile(r"ではありません|ではない|아닙니다")


def with_english_marks(text: str) -> str:
    """Text that marks no answer in such a language stays as it is."""
    marked = text
    for mark in _MARKS:
        marked = mark.sub(lambda found: " not answer: " if found[1] else " answer: ", marked)
    if marked == text:
        return text
    return _IS_NOT.sub(" is not it", _IS.sub("", _OR.sub(" or ", marked)))
