"""Object geometry: signed distance fields, built-in and primitive meshes, mesh repair and symmetries."""
