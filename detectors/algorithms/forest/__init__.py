"""The Unsupervised Random Forest (Shi & Horvath 2006; Baron & Poznanski 2017)."""
