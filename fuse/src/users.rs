//! The cluster knows users and groups by name, and the kernel by number.

use quick_cache::sync::Cache;

const REMEMBERED: usize = 4096;
/// Stands for a name that this machine does not know.
const NOBODY: u32 = 65534;

/// One of this machine's two databases. A number that has no name goes by its digits.
pub struct Accounts {
    name_of: fn(u32) -> Option<String>,
    number_of: fn(&str) -> Option<u32>,
    /// Whoever mounted has the client's name, whatever theirs is here.
    own: Option<(u32, String)>,
    names: Cache<u32, String>,
    numbers: Cache<String, u32>,
}

impl Accounts {
    pub fn users(own_name: &str) -> Self {
        let users = Self::new(
            |uid| uzers::get_user_by_uid(uid)?.name().to_str().map(str::to_owned),
            |name| uzers::get_user_by_name(name).map(|user| user.uid()),
        );
        Self { own: Some((uzers::get_effective_uid(), own_name.into())), ..users }
    }

    pub fn groups() -> Self {
        Self::new(
            |gid| uzers::get_group_by_gid(gid)?.name().to_str().map(str::to_owned),
            |name| uzers::get_group_by_name(name).map(|group| group.gid()),
        )
    }

    fn new(name_of: fn(u32) -> Option<String>, number_of: fn(&str) -> Option<u32>) -> Self {
        let (names, numbers) = (Cache::new(REMEMBERED), Cache::new(REMEMBERED));
        Self { name_of, number_of, own: None, names, numbers }
    }

    pub fn name(&self, number: u32) -> String {
        let own = self.own.as_ref().filter(|own| own.0 == number).map(|own| own.1.clone());
        own.or_else(|| self.names.get(&number)).unwrap_or_else(|| {
            let name = (self.name_of)(number).unwrap_or_else(|| number.to_string());
            self.names.insert(number, name.clone());
            name
        })
    }

    pub fn number(&self, name: &str) -> u32 {
        let own = self.own.as_ref().filter(|own| own.1 == name).map(|own| own.0);
        own.or_else(|| self.numbers.get(name)).unwrap_or_else(|| {
            let number = (self.number_of)(name).or_else(|| name.parse().ok()).unwrap_or(NOBODY);
            self.numbers.insert(name.into(), number);
            number
        })
    }
}
