//! `floodwall top`.

mod screen;

use std::{
    io::{self, IsTerminal},
    time::{Duration, Instant},
};

use anyhow::Result;
use ratatui::{
    DefaultTerminal,
    buffer::Buffer,
    crossterm::event::{self, Event, KeyCode, KeyModifiers},
    layout::Rect,
    widgets::Widget,
};

use self::screen::{Order, Screen};
use super::{ask, output::Output};
use crate::{control::Request, home::Home, insight::Top};

const REFRESH: Duration = Duration::from_secs(1);

pub fn run(home: &Home, output: Output) -> Result<()> {
    let top: Top = ask(home, &Request::Top)?;
    if output.json || !io::stdout().is_terminal() {
        return output.show(&top, || as_text(&top));
    }
    let watched = watch(&mut ratatui::try_init()?, home, top);
    ratatui::restore();
    watched
}

fn watch(terminal: &mut DefaultTerminal, home: &Home, mut top: Top) -> Result<()> {
    let (mut order, mut is_paused, mut trouble) = (Order::All, false, None);
    let mut page = 0;
    let mut due = Instant::now() + REFRESH;
    loop {
        let notice = trouble.as_deref().or(is_paused.then_some("paused; press space to go on"));
        terminal.draw(|frame| {
            frame.render_widget(Screen { top: &top, order, page, notice }, frame.area());
        })?;
        if !event::poll(due.saturating_duration_since(Instant::now()))? {
            due = Instant::now() + REFRESH;
            // The screen outlasts a restart of the agent.
            match (!is_paused).then(|| ask(home, &Request::Top)) {
                Some(Ok(new)) => (top, trouble) = (new, None),
                Some(Err(error)) => trouble = Some(format!("not up to date: {error:#}")),
                None => {}
            }
        } else if let Event::Key(key) = event::read()? {
            match key.code {
                KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => {
                    return Ok(());
                }
                KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                KeyCode::Char('a') => order = Order::All,
                KeyCode::Char('p') => order = Order::Passed,
                KeyCode::Char('d') => order = Order::Dropped,
                KeyCode::Tab => page += 1,
                KeyCode::Char(' ') => is_paused = !is_paused,
                _ => {}
            }
        }
    }
}

/// One picture of the screen, for a pipe or a file.
fn as_text(top: &Top) -> String {
    let area = Rect::new(0, 0, 120, 56);
    let mut buffer = Buffer::empty(area);
    Screen { top, order: Order::All, page: 0, notice: Some("~ is an estimate from samples") }
        .render(area, &mut buffer);
    let line = |cells: &[ratatui::buffer::Cell]| {
        cells.iter().map(ratatui::buffer::Cell::symbol).collect::<String>().trim_end().to_owned()
            + "\n"
    };
    let mut lines: Vec<_> = buffer.content.chunks(area.width.into()).map(line).collect();
    lines.dedup_by(|line, previous| line == "\n" && previous == "\n");
    lines.concat()
}
