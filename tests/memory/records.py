"""Short ways to write the memory's inputs, and to look at its files."""

from PIL import Image, ImageDraw

from rft.core.types import Credit, Lesson


def case(question, answer="a", **fields):
    defaults = {"lesson": f"Advice on {question}.", "run": "run", "round": 1}
    return Lesson(question=question, answer=answer, **defaults | fields)


def credits(lesson, effects, round=1):
    return [
        Credit(
            run="run",
            round=round,
            example_id=f"problem{number}",
            question=f"asked {number}",
            lesson_id=lesson.id,
            effect=effect,
        )
        for number, effect in enumerate(effects)
    ]


def words(start, stop):
    return " ".join(f"w{number}" for number in range(start, stop))


def picture(path, colour, shape="ellipse", box=(16, 16, 48, 48)):
    image = Image.new("RGB", (64, 64), "white")
    getattr(ImageDraw.Draw(image), shape)(box, fill=colour)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return str(path)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
