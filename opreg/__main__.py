from opreg.cli import app

app(prog_name="opreg")
