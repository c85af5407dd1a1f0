//! A graph drawn from top to bottom, with the path that the latest turn took.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use onceward::Trace;
use onceward::graph::{NodeKind, Outline};
use onceward::trace::{Body, Route};

use super::text::{clip, flat};

const NODE_WIDTH: f32 = 132.0;
const NODE_HEIGHT: f32 = 44.0;
const LANE_WIDTH: f32 = 10.0;
const GAP: f32 = 18.0;
const ROW_HEIGHT: f32 = 80.0;

struct Node {
    name: String,
    kind: &'static str,
    visits: usize,
}

struct Way {
    from: usize,
    to: usize,
    routed: bool,
    taken: bool,
}

/// A node, or a lane that carries a way past a row of nodes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Slot {
    Node(usize),
    Lane { way: usize, row: usize },
}

struct Layout {
    rows: Vec<usize>,
    centres: BTreeMap<Slot, f32>,
    width: f32,
}

pub(crate) fn graph(outline: &Outline, trace: &Trace) -> Markup {
    let (nodes, ways, here) = walk(outline, trace);
    let layout = Layout::new(nodes.len(), &ways);
    let height = top(layout.rows.iter().copied().max().unwrap_or(0)) + NODE_HEIGHT + 2.0;
    let passed: Vec<_> = nodes
        .iter()
        .filter(|node| node.visits > 0)
        .map(|node| flat(&node.name))
        .collect();
    html! {
        svg.graph role="img" width=(layout.width) height=(height) viewBox=(format!("0 0 {} {height}", layout.width))
            aria-label=(format!("The graph. This turn passed through: {}", passed.join(", "))) {
            @for (index, way) in ways.iter().enumerate() { (layout.way(index, way)) }
            @for (index, node) in nodes.iter().enumerate() {
                @let (x, y) = (layout.centres[&Slot::Node(index)], top(layout.rows[index]));
                g.taken[node.visits > 0].here[here == Some(index)] {
                    title { (flat(&node.name)) }
                    rect x=(x - NODE_WIDTH / 2.0) y=(y) width=(NODE_WIDTH) height=(NODE_HEIGHT) rx="9" {}
                    text x=(x) y=(y + 19.0) { (clip(&flat(&node.name), 16)) }
                    text.kind x=(x) y=(y + 34.0) {
                        (node.kind)
                        @if here == Some(index) {
                            " · now"
                        } @else if node.visits > 1 {
                            " · " (node.visits) " times"
                        }
                    }
                }
            }
        }
    }
}

/// The nodes with the entry first, the ways, and the node where the turn stands.
fn walk(outline: &Outline, trace: &Trace) -> (Vec<Node>, Vec<Way>, Option<usize>) {
    let node = |node: &onceward::graph::NodeOutline| Node {
        name: node.name.clone(),
        kind: kind(node.kind),
        visits: 0,
    };
    let mut nodes: Vec<_> = outline.nodes.iter().map(node).collect();
    nodes.sort_by_key(|node| node.name != outline.entry);
    let index: BTreeMap<_, _> = nodes
        .iter()
        .enumerate()
        .map(|(at, node)| (node.name.clone(), at))
        .collect();
    let find = |name: &str| index.get(name).copied();
    let way = |edge: &onceward::graph::Edge| {
        Some(Way {
            from: find(&edge.from)?,
            to: find(&edge.to)?,
            routed: edge.routed,
            taken: false,
        })
    };
    let mut ways: Vec<_> = outline.edges.iter().filter_map(way).collect();
    let mut here = find(&outline.entry).filter(|_| trace.turn() > 0);
    let mut steps = BTreeSet::new();
    steps.extend(here.map(|entry| (0, entry)));
    for event in trace.this_turn().filter(|event| event.subcall.is_none()) {
        // A step that records no event leaves its name only in the route that leads to it.
        if let Some(at) = event.origin().and_then(find) {
            if steps.insert((event.step, at)) {
                take(&mut ways, here.filter(|from| *from != at), Some(at));
                here = Some(at);
            }
            if let Some(Route::To(name)) = &event.route {
                here = find(name);
                take(&mut ways, Some(at), here);
                steps.extend(here.map(|next| (event.step + 1, next)));
            }
        }
        if matches!(event.body, Body::Finished(_) | Body::Cancelled(_)) {
            here = None;
        }
    }
    for (_, at) in steps {
        nodes[at].visits += 1;
    }
    (nodes, ways, here)
}

/// A router whose targets are not declared may take a way that the outline lacks.
fn take(ways: &mut Vec<Way>, from: Option<usize>, to: Option<usize>) {
    let (Some(from), Some(to)) = (from, to) else {
        return;
    };
    match ways.iter_mut().find(|way| (way.from, way.to) == (from, to)) {
        Some(way) => way.taken = true,
        None => ways.push(Way {
            from,
            to,
            routed: true,
            taken: true,
        }),
    }
}

fn kind(kind: NodeKind) -> &'static str {
    match kind {
        NodeKind::Plain => "step",
        NodeKind::Sleep => "timer",
        other => other.as_str(),
    }
}

fn top(row: usize) -> f32 {
    2.0 + row as f32 * ROW_HEIGHT
}

/// Each node's row: one below the lowest node that leads to it, not counting ways that loop back.
fn rows(nodes: usize, ways: &[Way]) -> Vec<usize> {
    let mut seen = vec![false; nodes];
    let mut order = Vec::new();
    for start in 0..nodes {
        let mut stack = if std::mem::replace(&mut seen[start], true) {
            vec![]
        } else {
            vec![start]
        };
        while let Some(&at) = stack.last() {
            match ways.iter().find(|way| way.from == at && !seen[way.to]) {
                Some(way) => {
                    seen[way.to] = true;
                    stack.push(way.to);
                }
                None => order.extend(stack.pop()),
            }
        }
    }
    let mut rows = vec![0; nodes];
    let mut placed = vec![false; nodes];
    for at in order.into_iter().rev() {
        placed[at] = true;
        for way in ways.iter().filter(|way| way.from == at && !placed[way.to]) {
            rows[way.to] = rows[way.to].max(rows[at] + 1);
        }
    }
    rows
}

impl Layout {
    fn new(nodes: usize, ways: &[Way]) -> Self {
        let mut layout = Self {
            rows: rows(nodes, ways),
            centres: BTreeMap::new(),
            width: 0.0,
        };
        let chains: Vec<_> = ways
            .iter()
            .enumerate()
            .map(|(index, way)| layout.chain(index, way))
            .collect();
        let mut lines = BTreeMap::<usize, BTreeSet<Slot>>::new();
        for slot in (0..nodes)
            .map(Slot::Node)
            .chain(chains.iter().flatten().copied())
        {
            lines.entry(layout.row(slot)).or_default().insert(slot);
        }
        let width = |slot: &Slot| {
            GAP + if matches!(slot, Slot::Node(_)) {
                NODE_WIDTH
            } else {
                LANE_WIDTH
            }
        };
        let line_width = |line: &BTreeSet<Slot>| line.iter().map(width).sum::<f32>();
        layout.width = lines.values().map(line_width).fold(0.0, f32::max) + 2.0 * GAP;
        for line in lines.values() {
            // Each slot goes under the mean of those that lead to it, which undoes most crossings.
            let pull = |slot: Slot| {
                let links = chains
                    .iter()
                    .flat_map(|chain| chain.windows(2))
                    .filter(|link| link[1] == slot);
                let above: Vec<_> = links
                    .filter_map(|link| layout.centres.get(&link[0]))
                    .collect();
                above.iter().copied().sum::<f32>() / above.len().max(1) as f32
            };
            let mut slots: Vec<_> = line.iter().map(|slot| (pull(*slot), *slot)).collect();
            slots.sort_by(|left, right| left.0.total_cmp(&right.0));
            let mut x = (layout.width - line_width(line)) / 2.0;
            for (_, slot) in slots {
                layout.centres.insert(slot, x + width(&slot) / 2.0);
                x += width(&slot);
            }
        }
        layout
    }

    fn row(&self, slot: Slot) -> usize {
        match slot {
            Slot::Node(node) => self.rows[node],
            Slot::Lane { row, .. } => row,
        }
    }

    /// The slots of a way, from the top down.
    fn chain(&self, index: usize, way: &Way) -> Vec<Slot> {
        let (upper, lower) = if self.rows[way.from] < self.rows[way.to] {
            (way.from, way.to)
        } else {
            (way.to, way.from)
        };
        let lanes =
            (self.rows[upper] + 1..self.rows[lower]).map(|row| Slot::Lane { way: index, row });
        [Slot::Node(upper)]
            .into_iter()
            .chain(lanes)
            .chain([Slot::Node(lower)])
            .collect()
    }

    fn way(&self, index: usize, way: &Way) -> Markup {
        let (line, tip) = if way.from == way.to {
            let x = self.centres[&Slot::Node(way.from)] + NODE_WIDTH / 2.0;
            let y = top(self.rows[way.from]);
            (
                format!("M{x} {}c22 -6 22 26 5 21", y + 11.0),
                format!("M{x} {}l8 -3l-2 8z", y + 31.0),
            )
        } else {
            self.curve(
                &self.chain(index, way),
                self.rows[way.from] < self.rows[way.to],
            )
        };
        html! {
            path.way.routed[way.routed].taken[way.taken] d=(line) {}
            path.tip.taken[way.taken] d=(tip) {}
        }
    }

    fn curve(&self, chain: &[Slot], downward: bool) -> (String, String) {
        // A way back runs beside the way there.
        let aside = |slot| {
            if !downward && matches!(slot, Slot::Node(_)) {
                30.0
            } else {
                0.0
            }
        };
        let x = |slot: Slot| self.centres[&slot] + aside(slot);
        let first = chain[0];
        let last = chain[chain.len() - 1];
        let start = top(self.row(first)) + NODE_HEIGHT;
        let mut line = format!("M{} {}", x(first), start + if downward { 0.0 } else { 7.0 });
        for link in chain.windows(2) {
            let from = x(link[0]);
            let to = x(link[1]);
            let end = top(self.row(link[1]));
            let middle = end - (ROW_HEIGHT - NODE_HEIGHT) / 2.0;
            let stop = if downward && link[1] == last {
                end - 7.0
            } else {
                end
            };
            line += &format!("C{from} {middle} {to} {} {to} {stop}", middle - 4.0);
            if link[1] != last {
                line += &format!("v{NODE_HEIGHT}");
            }
        }
        let tip = match downward {
            true => format!("M{} {}l-4.5 -8h9z", x(last), top(self.row(last))),
            false => format!("M{} {start}l-4.5 8h9z", x(first)),
        };
        (line, tip)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_follow_the_longest_way_and_ignore_loops() {
        let ways = [(0, 3), (0, 1), (1, 2), (2, 0), (2, 2), (2, 3)];
        let ways = ways.map(|(from, to)| Way {
            from,
            to,
            routed: false,
            taken: false,
        });
        assert_eq!(rows(5, &ways), [0, 1, 2, 3, 0]);
    }
}
