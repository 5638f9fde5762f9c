// Exchanges the access token for a cookie. The link that `oddsky serve` prints has the token in its
// fragment (after #), which browsers neither send nor log.

async function exchangeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", location.pathname + location.search);
  await fetch("/api/login", { method: "POST", headers: { Authorization: `Bearer ${token}` } });
  location.reload();
}

addEventListener("hashchange", exchangeToken);
exchangeToken();
