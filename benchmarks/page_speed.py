"""The page at 1,024 nodes beside the page at 128: the daemon's CPU for one view, and Chromium's time to show it.

Run with: .venv/bin/python -m benchmarks.page_speed
"""

import json
import statistics
import time

from benchmarks.watcher import Watcher
from raild.api import board
from raild.api.state import AppState
from raild.serve.page import routes
from raild.sim.cluster import Cluster
from raild.sim.hardware import Shape
from tests.lab.browser import Server, chromium

# Each ends when the frame after the change has been drawn.
TIMED = """async ([shape, tiles]) => {
  const map = await import("./page/map.js");
  const timed = async (change) => {
    const start = performance.now();
    change();
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - start;
  };
  return [
    await timed(() => (map.build(shape), map.paint(tiles, "health", false))),
    await timed(() => map.paint(tiles, "health", false)),
    await timed(() => map.paint(tiles, "traffic", false)),
  ];
}"""


def one_view(state):
    """All browsers share what is timed here."""
    started = time.process_time()
    routes._draw(state)
    routes._status(state)
    return 1000 * (time.process_time() - started)


def measure(browser, units):
    cluster = Cluster(Shape(units=units, nodes_per_unit=32, spines=4))
    for unit in range(units):
        cluster.start_job(cluster.hardware.nodes[32 * unit : 32 * unit + 32])
    watcher = Watcher(cluster, loss=0).run(3)
    # The first view of a map also lays it out.
    first, *later = (one_view(AppState(watcher.run(1).report)) for _ in range(6))
    drawn = board.draw(watcher.report)
    with Server(watcher) as server:
        page = browser.new_page(viewport={"width": 1920, "height": 1080})
        page.goto(server.url)
        page.wait_for_selector(".cell[aria-label]")
        rounds = [page.evaluate(TIMED, json.loads(json.dumps(drawn))) for _ in range(5)]
        page.close()
    return first, statistics.median(later), *map(statistics.median, zip(*rounds, strict=True))


with chromium() as browser:
    small, large = measure(browser, 4), measure(browser, 32)
print("| | 128 nodes | 1,024 nodes | Ratio |\n|---|--:|--:|--:|")
steps = ("The daemon's CPU for the first view", "And for each later one")
steps += ("Building the map", "An update that changes no tile", "Repainting every tile")
for step, one, other in zip(steps, small, large, strict=True):
    print(f"| {step} | {one:.0f} ms | {other:.0f} ms | {other / one:.1f} |")
