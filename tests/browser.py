"""What a real browser makes of a page."""

import html
import json
import os
import re
import subprocess

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--allow-file-access-from-files",
]
# A report allows no script, so a page around it does the measuring.
OBSERVER = """
<pre id="seen"></pre>
<script>
function observe(frame) {
  const page = frame.contentDocument;
  const all = (query, within = page) => [...within.querySelectorAll(query)];
  all("details").forEach(each => each.open = true);
  const box = element => element.getBoundingClientRect();
  const inside = (a, b) => a.left > b.left - 2 && a.right < b.right + 2
    && a.top > b.top - 2 && a.bottom < b.bottom + 2;
  return {
    tags: [...new Set(all("*").map(each => each.localName))],
    attributes: [...new Set(all("*").flatMap(each => each.getAttributeNames()))],
    links: all("[href]").map(each => each.getAttribute("href")),
    requests: frame.contentWindow.performance.getEntriesByType("resource").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    text: page.body.innerText,
    sections: all("h2").map(each => each.textContent),
    clipped: all("svg text, svg circle, svg polyline")
      .filter(each => !inside(box(each), box(each.ownerSVGElement))).map(each => each.outerHTML),
    figures: Object.fromEntries(all("figure").map(figure => [
      figure.querySelector("figcaption")?.textContent ?? "",
      {
        legend: all("li", figure).map(each => each.textContent),
        labels: all(".rows > span, text > title", figure).map(each => each.textContent),
        cells: all(".row text.mid", figure).map(each => +each.textContent),
        dots: all("circle", figure).map(each => [each.textContent, box(each).top]),
        bars: all(".bar", figure).map(each => box(each).width / box(each.parentNode).width),
      },
    ])),
  };
}
onload = () => {
  seen.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(observe));
};
</script>
"""


def open_pages(chromium, folder, pages):
    """`pages` has a file and a window's width for each name."""
    frames = (
        f'<iframe src="{file.as_uri()}" width="{width}"></iframe>' for file, width in pages.values()
    )
    observer = folder / "observer.html"
    observer.write_text(f'<meta charset="utf-8">{OBSERVER}{"".join(frames)}')
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [chromium, *FLAGS, *as_root, f"--user-data-dir={folder}/profile", "--dump-dom"]
    dom = subprocess.run(
        [*command, observer.as_uri()], capture_output=True, text=True, timeout=180, check=True
    ).stdout
    seen = json.loads(html.unescape(re.search(r'<pre id="seen">(.*?)</pre>', dom, re.S)[1]))
    return dict(zip(pages, seen, strict=True))
