//! A row for each policy id. It is built on the registry's index, so the wasm holds no second kind of map.

use crate::config::Index;

#[derive(Debug, Default)]
pub(super) struct Table<Row> {
    index: Index,
    rows: Vec<(Box<str>, Row)>,
}

impl<Row: Default> Table<Row> {
    /// The row of `id`, which is added if it is new.
    pub fn row(&mut self, id: &str) -> &mut Row {
        let at = self.index.get(id).copied().unwrap_or_else(|| {
            self.index.insert(id.into(), self.rows.len());
            self.rows.push((id.into(), Row::default()));
            self.rows.len() - 1
        });
        &mut self.rows[at].1
    }

    pub fn rows(&mut self) -> impl Iterator<Item = (&str, &mut Row)> {
        self.rows.iter_mut().map(|(id, row)| (&**id, row))
    }

    pub fn retain(&mut self, is_kept: impl Fn(&Row) -> bool) {
        for at in (0..self.rows.len()).rev() {
            if !is_kept(&self.rows[at].1) {
                self.index.remove(&*self.rows.swap_remove(at).0);
                if let Some((moved, _)) = self.rows.get(at) {
                    self.index.insert(moved.clone(), at);
                }
            }
        }
    }
}
