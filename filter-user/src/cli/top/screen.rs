//! Draws the screen. It fits 80×24, and gives any more room to the tables.

use ratatui::{
    buffer::Buffer,
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    style::{Color, Style, Stylize},
    text::Line,
    widgets::{Paragraph, Row, Sparkline, Table, Widget, Wrap},
};

use crate::{
    insight::{ConnectionCount, Heavy, Rate, Top},
    text::{abridged, printable},
};

const PASSED: Color = Color::Green;
const DROPPED: Color = Color::Red;

/// What the rankings are sorted by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    All,
    Passed,
    Dropped,
}

#[derive(Clone, Copy)]
pub struct Screen<'a> {
    pub top: &'a Top,
    pub order: Order,
    /// Which of the last rows a low screen shows.
    pub page: usize,
    /// Takes the place of the keys.
    pub notice: Option<&'a str>,
}

impl Widget for Screen<'_> {
    fn render(self, area: Rect, out: &mut Buffer) {
        let area = self.services(area, out);
        let pages = self.pages(area.height);
        let last = Fill(6 * pages.len() as u16);
        let rows = [Length((area.height / 6).clamp(3, 9)), Fill(5), Fill(8), last, Length(1)];
        let [graphs, causes, senders, targets, footer] = Layout::vertical(rows).areas(area);
        let halves = |area| Layout::horizontal([Fill(1); 2]).spacing(1).areas::<2>(area);
        let heaviest = &self.top.heaviest;

        let [mut passed, dropped] = halves(graphs);
        // Both graphs cover the same seconds.
        passed.width = passed.width.min(dropped.width);
        self.graphs(passed, dropped, out);
        if heaviest.hostnames.is_empty() {
            self.causes(causes, out);
        } else {
            let [causes, names] = Layout::horizontal([Fill(3), Fill(2)]).spacing(1).areas(causes);
            self.causes(causes, out);
            self.ranking("HELLOS FOR", &heaviest.hostnames, names, out);
        }
        let [sources, mut subnets] = halves(senders);
        if !self.top.connections.sources.is_empty() {
            let holders;
            [subnets, holders] = Layout::vertical([Fill(1); 2]).areas(subnets);
            self.holders(holders, out);
        }
        self.ranking("SOURCE", &heaviest.sources, sources, out);
        self.ranking("SUBNET", &heaviest.subnets, subnets, out);
        for (page, &area) in
            pages.iter().zip(Layout::vertical(vec![Fill(1); pages.len()]).split(targets).iter())
        {
            let widths = [Fill(1), Length(24), Length(24)].into_iter().take(page.len());
            let areas = Layout::horizontal(widths).spacing(1).split(area);
            for ((title, ranking), &area) in page.iter().zip(areas.iter()) {
                self.ranking(title, ranking, area, out);
            }
        }
        self.footer().render(footer, out);
    }
}

impl<'a> Screen<'a> {
    /// The rows of rankings at the bottom: all if there is room, and else the chosen one.
    fn pages(self, height: u16) -> Vec<Vec<(&'static str, &'a [Heavy])>> {
        const ROOM_FOR_ALL: u16 = 40;
        let it = &self.top.heaviest;
        let mut pages = vec![
            vec![
                ("DESTINATION", &it.destinations[..]),
                ("TO PORT", &it.ports),
                ("FROM PORT", &it.source_ports),
            ],
            vec![("TCP FLAGS", &it.tcp_flags), ("LENGTH", &it.lengths), ("TTL", &it.ttls)],
        ];
        if !it.countries.is_empty() || !it.autonomous_systems.is_empty() {
            pages.push(vec![("FROM AS", &it.autonomous_systems), ("COUNTRY", &it.countries)]);
        }
        if height < ROOM_FOR_ALL {
            pages = vec![pages.swap_remove(self.page % pages.len())];
        }
        pages
    }

    /// Says what the autopilot is doing for the service that fares worst. Returns the room left.
    fn services(self, area: Rect, out: &mut Buffer) -> Rect {
        let [worst, others @ ..] = &self.top.services[..] else { return area };
        let more = if others.is_empty() {
            String::new()
        } else {
            format!(" `service list` has {} more.", others.len())
        };
        let text = format!("{}{more}", worst.summary);
        // Words are kept whole, which leaves the end of each line empty.
        let height = text.len().div_ceil(usize::from(area.width.saturating_sub(8).max(1))).min(5);
        let [own, rest] = Layout::vertical([Length(height as u16), Fill(1)]).areas(area);
        Paragraph::new(text).yellow().wrap(Wrap { trim: true }).render(own, out);
        rest
    }

    fn graphs(self, passed: Rect, dropped: Rect, out: &mut Buffer) {
        let rates = self.top.rates;
        let is_observed = rates.is_mostly_observed();
        let refused =
            if is_observed { ("would drop", rates.would_drop) } else { ("dropped", rates.dropped) };
        for (index, (area, color, (name, rate))) in
            [(passed, PASSED, ("passed", rates.passed)), (dropped, DROPPED, refused)]
                .into_iter()
                .enumerate()
        {
            let [title, graph, scale] =
                Layout::vertical([Length(1), Fill(1), Length(1)]).areas(area);
            let Rate { packets_per_second, bits_per_second } = rate;
            let text = format!(
                "{name} {} packets/s, {}bit/s",
                abridged(packets_per_second),
                spaced(bits_per_second)
            );
            Line::from(text).fg(color).bold().render(title, out);

            // The present is at the right edge.
            let seconds = self.top.history.iter().rev().map(|second| second[index]);
            let mut bars: Vec<_> =
                seconds.chain(std::iter::repeat(0)).take(area.width.into()).collect();
            bars.reverse();
            let peak = bars.iter().copied().max().unwrap_or(0);
            Sparkline::default().data(bars).style(color).render(graph, out);
            Line::from(format!("last {}s, peak {}/s", area.width, abridged(peak as f64)))
                .dim()
                .render(scale, out);
        }
    }

    fn causes(self, area: Rect, out: &mut Buffer) {
        let rows = self.top.drops.iter().map(|it| {
            let observed = if it.verdict == "dropped" { "" } else { " (observed)" };
            let rule = it.rule.as_deref().map(printable).unwrap_or_default().into_owned();
            let packets =
                Line::from(abridged(it.rate.packets_per_second)).right_aligned().fg(DROPPED);
            Row::new([format!("{}{observed}", it.reason).into(), rule.into(), packets])
        });
        let heading =
            ["DROPS BY REASON".into(), "RULE".into(), Line::from("DROP/S").right_aligned()];
        let reasons = Length((area.width / 2).min(35));
        table(rows, [reasons, Fill(1), Length(6)], heading).render(area, out);
    }

    fn ranking(self, title: &str, ranking: &[Heavy], area: Rect, out: &mut Buffer) {
        let weight = |it: &Heavy| match self.order {
            Order::All => it.packets_per_second,
            Order::Passed => it.rates.passed.packets_per_second,
            Order::Dropped => it.rates.refused(),
        };
        let mut shown: Vec<_> = ranking.iter().filter(|it| weight(it) > 0.0).collect();
        shown.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
        let rows = shown.iter().map(|it| {
            let rate = |rate: f64, color| {
                let mark = if it.estimated { "~" } else { "" };
                let text =
                    if rate > 0.0 { format!("{mark}{}", abridged(rate)) } else { String::new() };
                Line::from(text).right_aligned().fg(color)
            };
            let name = if it.name.is_empty() { "(no name)".into() } else { printable(&it.name) };
            Row::new([
                Line::from(vec![name.into(), format!(" {}", it.whereabouts).dim()]),
                rate(it.rates.passed.packets_per_second, PASSED),
                rate(it.rates.refused(), DROPPED),
            ])
        });
        let [passed, dropped] = ["PASS/S", "DROP/S"].map(|it| Line::from(it).right_aligned());
        table(rows, [Fill(1), Length(6), Length(6)], [title.into(), passed, dropped])
            .render(area, out);
        if ranking.is_empty()
            && area.height > 1
            && self.top.rates.refused() + self.top.rates.passed.packets_per_second > 100.0
        {
            Line::from("none stands out")
                .dim()
                .render(Rect { y: area.y + 1, height: 1, ..area }, out);
        }
    }

    fn holders(self, area: Rect, out: &mut Buffer) {
        let connections = &self.top.connections;
        let row = |name: &str, count: ConnectionCount| {
            let [open, new] = [count.open as f64, count.per_second]
                .map(|it| Line::from(abridged(it)).right_aligned());
            Row::new([name.to_owned().into(), open, new])
        };
        let sources = connections.sources.iter().map(|it| row(&it.name, it.count));
        let [open, new] = ["OPEN", "NEW/S"].map(|it| Line::from(it).right_aligned());
        let rows = [row("all", connections.count).dim()].into_iter().chain(sources);
        table(rows, [Fill(1), Length(6), Length(6)], ["CONNECTIONS FROM".into(), open, new])
            .render(area, out);
    }

    fn footer(self) -> Line<'static> {
        if let Some(notice) = self.notice {
            return Line::from(printable(notice).into_owned()).yellow();
        }
        let key = |text: &'static str, order| {
            if order == self.order { text.bold().underlined() } else { text.into() }
        };
        Line::from(vec![
            "q quit, space pause, tab more. Sort: ".into(),
            key("a all", Order::All),
            ", ".into(),
            key("p passed", Order::Passed),
            ", ".into(),
            key("d dropped", Order::Dropped),
            ". ~ estimate".dim(),
        ])
    }
}

fn table<'a>(
    rows: impl IntoIterator<Item = Row<'a>>,
    widths: [ratatui::layout::Constraint; 3],
    heading: [Line<'a>; 3],
) -> Table<'a> {
    Table::new(rows, widths).header(Row::new(heading).style(Style::new().reversed()))
}

/// "1.2 M", or "640 ", for a unit to follow.
fn spaced(number: f64) -> String {
    let text = abridged(number);
    let (digits, prefix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    format!("{digits} {prefix}")
}
