//! A process's distinct names.

use foldhash::HashMap;
use gputrace_core::Text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NameId(pub u32);

#[derive(Default)]
pub struct NameTable {
    texts: Vec<Text>,
    ids: HashMap<Text, NameId>,
}

impl NameTable {
    pub fn id(&mut self, text: &Text) -> NameId {
        if let Some(&id) = self.ids.get(text) {
            return id;
        }
        let id = NameId(self.texts.len() as u32);
        self.texts.push(text.clone());
        self.ids.insert(text.clone(), id);
        id
    }

    pub fn text(&self, id: NameId) -> &Text {
        &self.texts[id.0 as usize]
    }
}
