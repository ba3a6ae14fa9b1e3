// Applies the saved theme. It is not a module, because it must run before the first paint.
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
