"""Different pictures on one template, which are no copies. `shared` chooses the template, and `own` what is in it."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from mediastorm.duplicates.bench.drawing import Chance, colour, font, words


def in_app(photo: Image.Image | None, shared: Chance, own: Chance) -> Image.Image:
    """A phone's screen with a post, or without a photo a chat."""
    width, height, (paper, ink) = 540, 1170, shared.choice([("white", "black"), ("black", "white")])
    draw, accent = ImageDraw.Draw(screen := Image.new("RGB", (width, height), paper)), colour(shared)
    draw.text((30, 14), f"{own.randrange(24)}:{own.randrange(60):02}", ink, font(20))
    draw.rounded_rectangle((470, 16, 510, 34), 4, ink)
    draw.text((20, 60), words(shared, 2).title(), ink, font(38))
    draw.line((0, 120, width, 120), "grey")
    if photo:
        draw.circle((45, 160), 25, colour(own))
        draw.text((85, 148), words(own, 2), ink, font(22))
        screen.paste(shown := ImageOps.contain(photo, (width, 680)), ((width - shown.width) // 2, 200))
        for x in (40, 100, 160, 500):
            draw.regular_polygon((x, shown.height + 240, 20), shared.randint(3, 6), outline=ink, width=3)
        for y in range(shown.height + 280, 1050, 34):
            draw.text((20, y), words(own, own.randint(2, 7)), ink, font(20))
    for y in () if photo else range(150, 1000, 80):
        text, is_mine = words(own, own.randint(1, 5)), own.random() < 0.5
        length = draw.textlength(text, font(22)) + 30
        left = width - 20 - length if is_mine else 20
        draw.rounded_rectangle((left, y, left + length, y + 56), 20, accent if is_mine else "grey")
        draw.text((left + 15, y + 15), text, "white", font(22))
    draw.rectangle((0, 1080, width, height), accent)
    for x in range(54, width, 108):
        draw.regular_polygon((x, 1112, 20), shared.randint(3, 7), fill="white")
        draw.text((x, 1150), words(shared, 1), "white", font(16), "mm")
    return screen


def _screenshot(shared: Chance, own: Chance) -> Image.Image:
    return in_app(own.photo() if shared.random() < 0.6 else None, shared, own)


def _meme(shared: Chance, own: Chance) -> Image.Image:
    """Another photo between the same captions, in the same poster, or beside the same panel."""
    style, line, photo = shared.randrange(3), words(shared, 3).upper(), own.photo()
    draw = ImageDraw.Draw(meme := Image.new("RGB", (600, 600), "black" if style == 1 else "white"))
    if style == 0:
        meme.paste(ImageOps.fit(photo, (600, 360)), (0, 120))
        draw.text((300, 60), line, "black", font(44), "mm")
        draw.text((300, 540), words(shared, 3).upper(), "black", font(44), "mm")
    elif style == 1:
        meme.paste(ImageOps.expand(ImageOps.fit(photo, (460, 360)), 4, "white"), (66, 50))
        draw.text((300, 480), line, "white", font(42), "mm")
        draw.text((300, 545), words(shared, 7), "white", font(22), "mm")
    else:
        cut = shared.randint(250, 330)
        draw.text((300, 40), line, "black", font(40), "mm")
        meme.paste(ImageOps.fit(shared.photo(), (cut, 520)), (0, 80))
        meme.paste(ImageOps.fit(photo, (600 - cut, 520)), (cut, 80))
    return meme


def _chart(shared: Chance, own: Chance) -> Image.Image:
    """Bars, lines or dots, on the same axes with the same title."""
    draw = ImageDraw.Draw(chart := Image.new("RGB", (800, 560), "white"))
    style, count, inks = (
        shared.randrange(3),
        shared.randint(6, 14),
        [colour(shared) for _ in range(shared.randint(1, 3))],
    )
    draw.text((420, 30), words(shared, 4).capitalize(), "black", font(26), "mm")
    for step in range(6):
        draw.line((80, 490 - 84 * step, 770, 490 - 84 * step), "lightgrey")
        draw.text((70, 490 - 84 * step), str(20 * step), "black", font(16), "rm")
    draw.rectangle((80, 70, 770, 490), outline="black", width=2)
    for x in (places := np.linspace(120, 730, count).tolist()):
        draw.text((x, 510), words(shared, 1)[:4], "black", font(15), "mm")
    for number, ink in enumerate(inks):
        tops, width = [own.uniform(90, 460) for _ in places], 480 / count / len(inks)
        if style == 0:
            for x, top in zip(places, tops, strict=True):
                draw.rectangle(
                    (x - 240 / count + number * width, top, x - 240 / count + (number + 1) * width, 489), ink
                )
        elif style == 1:
            draw.line(list(zip(places, tops, strict=True)), ink, 3)
        for _ in range(3 * count * (style == 2)):
            draw.circle((own.uniform(100, 750), own.uniform(90, 470)), 5, ink)
    return chart


def _invoice(shared: Chance, own: Chance) -> Image.Image:
    draw, accent = ImageDraw.Draw(form := Image.new("RGB", (827, 1169), "white")), colour(shared)
    draw.regular_polygon((110, 100, 50), shared.randint(3, 8), fill=accent)
    draw.text((180, 70), words(shared, 2).title(), accent, font(40))
    draw.text((770, 180), "INVOICE", "black", font(44), "ra")
    for row, label in enumerate(("Number", "Date", "Customer", "Street", "Town")):
        draw.text((60, 220 + 30 * row), label, "black", font(18))
        value = words(own, 2).title() if row > 1 else f"{own.randrange(10**8):08}"
        draw.text((190, 220 + 30 * row), value, "black", font(18))
    draw.rectangle((60, 410, 770, 445), accent)
    draw.text((70, 417), "Item" + " " * 85 + "Count" + " " * 20 + "Amount", "white", font(18))
    for row in range(10):
        draw.rectangle((60, 445 + 36 * row, 770, 481 + 36 * row), outline="grey")
    for y in range(454, 454 + 36 * own.randint(2, 7), 36):
        draw.text((70, y), words(own, own.randint(2, 4)), "black", font(17))
        draw.text((560, y), str(own.randint(1, 20)), "black", font(17), "ra")
        draw.text((760, y), f"{own.uniform(1, 999):.2f}", "black", font(17), "ra")
    draw.text((760, 830), f"Total {own.uniform(100, 9999):.2f}", "black", font(24), "ra")
    for y in range(940, 1100, 24):
        draw.text((60, y), words(shared, 14), "black", font(14))
    return form


def _text_page(shared: Chance, own: Chance) -> Image.Image:
    """Under the same letterhead, with the same lines and margins."""
    draw, size = ImageDraw.Draw(page := Image.new("RGB", (827, 1169), "white")), shared.randint(14, 24)
    draw.text((413, 70), words(shared, 3).title(), colour(shared), font(36), "mm")
    draw.line((70, 110, 757, 110), "black", 2)
    for y in range(150, 1060, size * 3 // 2):
        draw.text((70, y), words(own, 30)[: 1400 // size], "black", font(size))
    draw.text((413, 1120), words(shared, 6), "black", font(14), "mm")
    return page


def _photo_with_a_slot(shared: Chance, own: Chance) -> Image.Image:
    """As in a meme of somebody who holds a sign."""
    meme, corner = ImageOps.fit(shared.photo(), (600, 450)), (shared.randint(30, 330), shared.randint(30, 240))
    meme.paste(ImageOps.fit(own.photo(), (240, 180)), corner)
    return meme


SMALL_SLOT = "photos with a small slot"
TEMPLATES: dict[str, Callable[[Chance, Chance], Image.Image]] = {
    "screenshots": _screenshot,
    "memes": _meme,
    "charts": _chart,
    "invoices": _invoice,
    "text pages": _text_page,
    SMALL_SLOT: _photo_with_a_slot,
}


def on_template(kind: str, shared: Chance, own: Chance) -> Image.Image:
    """Every other one is trimmed and scaled a little, as if another person had saved it."""
    picture = TEMPLATES[kind](shared, own)
    if own.random() < 0.5:
        return picture
    trimmed = ImageOps.crop(picture, tuple(round(own.uniform(0, 0.04) * side) for side in picture.size * 2))
    return ImageOps.scale(trimmed, own.uniform(0.6, 1))
